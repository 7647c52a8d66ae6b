# BayesB on data.csv in the current folder. It writes its seconds, and then each chain's draws.
settings <- as.integer(commandArgs(TRUE))
chains <- settings[1]; draws <- settings[2]; set.seed(settings[3])
data <- read.csv("data.csv")
X <- scale(as.matrix(data[names(data) != "y"]))
seconds <- 0; kept <- c()
for (chain in seq_len(chains)) {
  # Its default thinning is 5.
  seconds <- seconds + sum(system.time(BGLR::BGLR(
    data$y, ETA = list(list(X = X, model = "BayesB", saveEffects = TRUE)),
    nIter = 500 + 5 * draws, burnIn = 500, verbose = FALSE
  ))[1:2])
  kept <- c(kept, BGLR::readBinMat("ETA_1_b.bin"), tail(scan("varE.dat", quiet = TRUE), draws))
}
writeBin(c(seconds, kept), "result")
