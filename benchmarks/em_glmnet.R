# glmnet's lasso paths, on the problems whose folders benchmarks/em_paths.py names on standard input.
suppressMessages({library(glmnet); library(Matrix)})
# Without this, glmnet ends a path early once the deviance stops falling.
glmnet.control(fdev = 0, devmax = 1)

solve_path <- function(folder) {
  here <- function(name) file.path(folder, name)
  read <- function(name, what = "double", size = 8) {
    readBin(here(name), what, file.size(here(name)) / size, size)
  }
  y <- read("y")
  family <- sub("logistic", "binomial", scan(here("settings"), "", quiet = TRUE)[1])
  if (family == "cox") y <- matrix(y, ncol = 2, dimnames = list(NULL, c("time", "status")))
  strengths <- read("strengths")
  X <- if (file.exists(here("indptr"))) {
    starts <- read("indptr", "integer", 4)
    sparseMatrix(i = read("indices", "integer", 4), p = starts, x = read("X"),
                 dims = c(NROW(y), length(starts) - 1), index1 = FALSE)
  } else {
    matrix(read("X"), NROW(y))
  }
  # It gives a feature's classes no factor for their number.
  if (family == "multinomial") strengths <- strengths * sqrt(max(y) + 1)
  # The rule of benchmarks/timing.py, with the budget of benchmarks/em_peers.py.
  times <- c()
  while (length(times) < 5 && sum(times) < 0.3) {
    times <- c(times, sum(system.time(
      fit <- glmnet(X, y, family = family, lambda = strengths, standardize = FALSE,
                    type.multinomial = "grouped")
    )[c("user.self", "sys.self")]))
  }
  betas <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  a0 <- matrix(if (is.null(fit$a0)) 0 else fit$a0, length(betas), length(fit$lambda))
  path <- do.call(rbind, lapply(seq_along(betas), function(k) rbind(a0[k, ], as.matrix(betas[[k]]))))
  # A path that ends early keeps its last fit.
  writeBin(c(min(times), as.vector(path[, pmin(seq_along(strengths), ncol(path))])), here("result"))
}

input <- file("stdin", "r")
while (length(folder <- readLines(input, 1))) {
  solve_path(folder)
  cat("done\n")
  flush(stdout())
}
