# Cross-validated MCP, or group MCP, on each problem that benchmarks/study_methods.py wrote.
suppressMessages(library(grpreg))
args <- commandArgs(TRUE)
family <- if (args[1] == "logistic") "binomial" else "gaussian"

tune <- function(gamma, X, y, groups, folds) {
  # As in our estimators: 20 strengths to a decade, and further while the score is falling.
  for (decades in 2:6) {
    fit <- cv.grpreg(X, y, groups, fold = folds, family = family, penalty = "grMCP", gamma = gamma,
                     nlambda = 20 * decades + 1, lambda.min = 0.1^decades, max.iter = 1e6)
    if (fit$min <= 20 * decades - 4) break
  }
  fit
}

for (file in args[-1]) {
  # The first row holds the groups; the first two columns hold the folds and the response.
  table <- as.matrix(read.table(file))
  fits <- lapply(c(1.5, 3, 10, 1000), tune, table[-1, -(1:2)], table[-1, 2], table[1, -(1:2)],
                 table[-1, 1])
  best <- fits[[which.min(sapply(fits, function(fit) min(fit$cve)))]]
  cat(format(coef(best), digits = 17), "\n")
}
