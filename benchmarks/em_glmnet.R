# glmnet's lasso path on a problem that benchmarks/em_paths.py wrote to a folder.
suppressMessages({library(glmnet); library(Matrix)})
args <- commandArgs(TRUE)
setwd(args[1])
read <- function(name, what = "double", size = 8) {
  readBin(name, what, file.size(name) / size, size)
}
y <- read("y")
strengths <- read("strengths")
X <- if (file.exists("indptr")) {
  sparseMatrix(i = read("indices", "integer", 4), p = read("indptr", "integer", 4), x = read("X"),
               dims = c(length(y), file.size("indptr") / 4 - 1), index1 = FALSE)
} else {
  matrix(read("X"), length(y))
}
family <- if (args[2] == "logistic") "binomial" else "gaussian"
# Without this, glmnet ends a path early once the deviance stops falling.
glmnet.control(fdev = 0, devmax = 1)
times <- c()
while (length(times) < 5 && sum(times) < 1) {
  times <- c(times, system.time(
    fit <- glmnet(X, y, family = family, lambda = strengths, standardize = FALSE)
  )[["elapsed"]])
}
writeBin(c(min(times), as.vector(rbind(fit$a0, as.matrix(fit$beta)))), "result")
