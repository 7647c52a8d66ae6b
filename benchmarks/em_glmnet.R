# glmnet's lasso path on a problem that benchmarks/em_paths.py wrote to a folder.
suppressMessages({library(glmnet); library(Matrix)})
args <- commandArgs(TRUE)
setwd(args[1])
read <- function(name, what = "double", size = 8) {
  readBin(name, what, file.size(name) / size, size)
}
y <- read("y")
family <- if (args[2] == "logistic") "binomial" else args[2]
if (family == "cox") y <- matrix(y, ncol = 2, dimnames = list(NULL, c("time", "status")))
strengths <- read("strengths")
X <- if (file.exists("indptr")) {
  sparseMatrix(i = read("indices", "integer", 4), p = read("indptr", "integer", 4), x = read("X"),
               dims = c(NROW(y), file.size("indptr") / 4 - 1), index1 = FALSE)
} else {
  matrix(read("X"), NROW(y))
}
# It gives a feature's classes no factor for their number.
if (family == "multinomial") strengths <- strengths * sqrt(max(y) + 1)
# Without this, glmnet ends a path early once the deviance stops falling.
glmnet.control(fdev = 0, devmax = 1)
times <- c()
while (length(times) < 5 && sum(times) < 1) {
  times <- c(times, system.time(
    fit <- glmnet(X, y, family = family, lambda = strengths, standardize = FALSE,
                  type.multinomial = "grouped")
  )[["elapsed"]])
}
betas <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
a0 <- matrix(if (is.null(fit$a0)) 0 else fit$a0, length(betas), length(fit$lambda))
path <- do.call(rbind, lapply(seq_along(betas), function(k) rbind(a0[k, ], as.matrix(betas[[k]]))))
# A path that ends early keeps its last fit.
writeBin(c(min(times), as.vector(path[, pmin(seq_along(strengths), ncol(path))])), "result")
