# Cross-validated glmnet fits of the problems that benchmarks/accuracy.py wrote to a folder.
suppressMessages(library(glmnet))
args <- commandArgs(TRUE)
setwd(args[1])
read <- function(name) readBin(name, "double", file.size(name) / 8)
for (k in seq_len(as.integer(args[2]))) {
  y <- read(paste0("y", k))
  if (args[3] == "cox") y <- matrix(y, ncol = 2, byrow = TRUE, dimnames = list(NULL, c("time", "status")))
  X <- matrix(read(paste0("X", k)), NROW(y))
  set.seed(k)
  folds <- sample(rep_len(1:10, NROW(y)))
  fits <- sapply(as.numeric(args[-(1:3)]), function(alpha) {
    # On wide data the default ridge path ends before its best strength.
    depth <- if (alpha == 0) 1e-6 else if (nrow(X) < ncol(X)) 1e-2 else 1e-4
    fit <- suppressWarnings(cv.glmnet(
      X, y, family = args[3], alpha = alpha, foldid = folds, lambda.min.ratio = depth
    ))
    unlist(lapply(c(coef(fit, s = "lambda.min")), as.vector))
  })
  writeBin(as.vector(fits), paste0("coef", k))
}
