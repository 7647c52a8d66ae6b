# susieR's 95% credible sets, at its defaults, for each response that benchmarks/sets.py wrote.
# A line for each response has its sets' columns, counted from 0, with ";" between the sets.
suppressMessages(library(susieR))
args <- commandArgs(TRUE)
X <- as.matrix(read.table(args[1]))
responses <- as.matrix(read.table(args[2]))

for (k in seq_len(nrow(responses))) {
  sets <- suppressMessages(susie(X, responses[k, ], L = 10))$sets$cs
  cat(paste(sapply(sets, function(set) paste(set - 1, collapse = " ")), collapse = ";"), "\n")
}
