# mgcv's gam(select = TRUE) by REML, with a smooth of every column and the largest basis that the
# rows allow. It prints the CPU seconds of the fit, and then its predictions at the new rows.
suppressMessages(library(mgcv))
args <- commandArgs(TRUE)
train <- read.table(args[1])
columns <- head(names(train), -1)
k <- (nrow(train) - 1) %/% length(columns) + 1
formula <- reformulate(sprintf("s(%s, k = %d)", columns, k), tail(names(train), 1))
time <- system.time(fit <- gam(formula, data = train, select = TRUE, method = "REML"))
cat(time[["user.self"]] + time[["sys.self"]], predict(fit, read.table(args[2])), "\n")
