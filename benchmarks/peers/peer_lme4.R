# Rscript peer_lme4.R TABLE.csv FORMULA: prints the seconds of the fastest of the fits begun in two seconds.
suppressMessages(library(lme4))
given <- commandArgs(TRUE)
table <- read.csv(given[1])
times <- c()
while (sum(times) < 2) {
  times <- c(times, system.time(vcov(lmer(as.formula(given[2]), table)), gcFirst = FALSE)[["elapsed"]])
}
cat(min(times), "\n")
