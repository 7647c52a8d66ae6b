# Writes coxph.json: Rscript tests/reference/coxph.R > tests/reference/coxph.json
# benchmarks/survival_tables.py makes the same tables. Counts are given to R as repeated rows.
library(survival)
lung <- subset(lung, !is.na(ph.ecog) & !is.na(ph.karno))
tables <- list(
  lung = with(lung, data.frame(start = 0, stop = time, event = status == 2, s = sex,
                               a = age, b = ph.ecog, c = ph.karno)),
  veteran = with(veteran, data.frame(start = 0, stop = time, event = status, s = celltype,
                                     a = trt, b = karno, c = age)),
  heart = with(heart, data.frame(start, stop, event, s = surgery,
                                 a = age, b = year, c = 1 * (transplant == 1))),
  cgd = with(cgd, data.frame(start = tstart, stop = tstop, event = status, s = hos.cat,
                             a = 1 * (treat != "placebo"), b = age, c = steroids))
)
numbers <- function(x, digits = 9) paste0("[", paste(signif(x, digits), collapse = ", "), "]")
entry <- function(name, fit, more = "") {
  se <- sqrt(diag(vcov(fit)))
  sprintf('"%s": {"coef": %s, "se": %s%s}', name, numbers(coef(fit)), numbers(se, 4), more)
}
entries <- c()
for (name in names(tables)) for (ties in c("efron", "breslow"))
for (strata in c("pooled", "strata")) for (weights in c("equal", "counts", "relative")) {
  d <- tables[[name]]
  turn <- (seq_len(nrow(d)) - 1) %% 3
  d$w <- if (weights == "relative") (0.5 + turn) / mean(0.5 + turn) else 1
  if (weights == "counts") d <- d[rep(seq_len(nrow(d)), 1 + turn), ]
  formula <- Surv(start, stop, event) ~ a + b + c
  if (strata == "strata") formula <- update(formula, ~ . + strata(s))
  fit <- coxph(formula, d, weights = w, ties = ties, robust = FALSE, eps = 1e-11, model = TRUE)
  more <- ""
  if (weights == "equal" && ties == "efron") {
    # The curve of the first row of each stratum, at that stratum's event times.
    firsts <- if (strata == "strata") which(!duplicated(d$s)) else 1
    curves <- sapply(firsts, function(i) {
      curve <- summary(survfit(fit, d[i, ]))
      sprintf('{"row": %d, "time": %s, "survival": %s}',
              i - 1, numbers(curve$time), numbers(curve$surv, 5))
    })
    more <- paste0(', "curves": [', paste(curves, collapse = ", "), "]")
  }
  entries <- c(entries, entry(paste(name, ties, strata, weights), fit, more))
}
matched <- clogit(case ~ spontaneous + induced + strata(stratum), infert, eps = 1e-11)
cat("{\n", paste(c(entries, entry("infert", matched)), collapse = ",\n"), "\n}\n", sep = "")
