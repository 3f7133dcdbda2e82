# Rscript peer_power.R TABLE.csv FORMULA: refits and tests each column named draw..., as the response y.
# Prints the seconds of one refit, and the share in which the last coefficient is significant.
suppressMessages(library(lmerTest))
given <- commandArgs(TRUE)
table <- read.csv(given[1])
p_value <- function(response) {
  table$y <- response
  fit <- suppressWarnings(suppressMessages(lmer(as.formula(given[2]), table)))
  tail(coef(summary(fit))[, "Pr(>|t|)"], 1)
}
draws <- table[startsWith(names(table), "draw")]
invisible(p_value(draws[[1]]))
seconds <- system.time(p_values <- sapply(draws, p_value))[["elapsed"]]
cat(seconds / length(draws), mean(p_values < 0.05), "\n")
