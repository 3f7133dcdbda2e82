# Gets the answers of R's packages that test_peers.py holds the service to.
#
#     Rscript answers.R data lme4 emmeans clubSandwich estimatr AER fixest
#
# Run it in this folder. `data` writes data.csv, and each other word writes its own JSON file.
# A case holds the options of /fit, any question to the fitted model, and the expected numbers
# under the names that the service's answer gives them.

# An unbalanced study of 18 sites over 6 years, with noise that is uneven and shared within sites.
make_data <- function() {
  set.seed(1)
  n <- 150
  site <- c(1:18, sample(18, n - 18, replace = TRUE, prob = 3:20))
  year <- sample(6, n, replace = TRUE)
  arm <- sample(3, n, replace = TRUE, prob = c(3, 2, 2))
  sex <- sample(2, n, replace = TRUE, prob = c(2, 1))
  x <- rnorm(n) + rnorm(18, sd = 0.5)[site]
  z <- runif(n, 1, 5)
  y <- 10 + (2 + rnorm(18))[site] * x - z + arm * sex / 2 +
    rnorm(18, sd = 2)[site] + rnorm(6, sd = 1.5)[year] + rnorm(n, sd = z / 3)
  data.frame(
    y = round(y, 3), x = round(x, 3), z = round(z, 3), w = round(runif(n, 0.5, 3), 2),
    arm = letters[arm], sex = c("f", "m")[sex],
    site = sprintf("s%02d", site), year = paste0("y", year),
    # Two columns that go with x, to serve as its instruments.
    u = round(x + rnorm(n, sd = 1.5), 3), v = round(x + rnorm(n, sd = 2), 3)
  )
}

# Each field as a JSON list, even if it has one entry.
columns <- function(...) lapply(list(...), function(values) I(unname(values)))

t_tests <- function(estimate, std_error, df, p_value) {
  columns(estimate = estimate, std_error = std_error, df = df, p_value = p_value)
}

mixed_fit <- function(formula, rows, ...) {
  # The default tolerance stops the search about five digits from the optimum.
  control <- lme4::lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12))
  arguments <- list(as.formula(formula), rows, control = control, ...)
  model <- do.call(lmerTest::lmer, arguments)
  stopifnot(!lme4::isSingular(model))
  model
}

lme4_cases <- function(rows) {
  case <- function(formula, method = "reml", weights = NULL) {
    row_weights <- if (!is.null(weights)) rows[[weights]]
    model <- mixed_fit(formula, rows, REML = method == "reml", weights = row_weights)
    table <- coef(summary(model))
    tests <- anova(model, type = 3)
    components <- lme4::VarCorr(model)
    list(
      fit = list(
        formula = formula, method = method, weights = weights, include = I("anova"), anova_type = 3
      ),
      expected = list(
        coefficients = t_tests(table[, 1], table[, 2], table[, "df"], table[, "Pr(>|t|)"]),
        summary = list(sigma = sigma(model), log_likelihood = c(logLik(model))),
        random = list(sd = unname(lapply(components, function(v) I(unname(attr(v, "stddev")))))),
        anova = columns(f_statistic = tests[["F value"]], df_denominator = tests$DenDF)
      )
    )
  }
  list(
    "random intercepts" = case("y ~ x + arm + (1 | site)"),
    "correlated slopes" = case("y ~ x + z + arm * sex + (x | site)"),
    "crossed factors" = case("y ~ x + z + (1 | site) + (1 | year)"),
    "maximum likelihood" = case("y ~ x + z + (x | site)", method = "ml"),
    "weights" = case("y ~ x + z + (1 | site)", weights = "w")
  )
}

emmeans_cases <- function(rows) {
  case <- function(formula, question, grid) {
    means <- summary(grid)
    # The service takes each later level less each earlier one, in the order of `pairwise`.
    differences <- summary(pairs(grid, adjust = question$adjust), infer = TRUE)
    list(
      fit = list(formula = formula),
      means = c(question, average = "equal"),
      expected = list(
        means = columns(estimate = means[[attr(means, "estName")]], std_error = means$SE, df = means$df),
        comparisons = columns(
          estimate = -differences$estimate, std_error = differences$SE, df = differences$df,
          adjusted_p_value = differences$p.value, conf_low = -differences$upper.CL
        )
      )
    )
  }
  formula <- "y ~ arm * sex + arm * x + log(z)"
  model <- lm(as.formula(formula), rows)
  mixed_formula <- "y ~ arm * sex + x + (x | site)"
  mixed <- mixed_fit(mixed_formula, rows)
  of_arm <- list(of = I("arm"), adjust = "tukey")
  list(
    "means" = case(formula, of_arm, emmeans::emmeans(model, "arm", data = rows)),
    "means by a factor, at a value" = case(
      formula, c(of_arm, list(by = I("sex"), at = list(x = 1))),
      emmeans::emmeans(model, "arm", by = "sex", at = list(x = 1), data = rows)
    ),
    "slopes" = case(
      formula, list(of = I("arm"), slope = "x", adjust = "bonferroni"),
      emmeans::emtrends(model, "arm", var = "x", data = rows)
    ),
    "means of a mixed model" = case(
      mixed_formula, of_arm,
      emmeans::emmeans(mixed, "arm", lmer.df = "satterthwaite", data = rows)
    )
  )
}

clubSandwich_cases <- function(rows) {
  # `dummies` is the same model with a column for each absorbed level. Its slopes come first.
  case <- function(formula, dummies = formula, terms = TRUE) {
    model <- lm(as.formula(dummies), rows)
    table <- clubSandwich::coef_test(model, "CR2", cluster = rows$site)[terms, ]
    list(
      fit = list(formula = formula, covariance = "cluster", cluster = "site"),
      expected = list(coefficients = t_tests(table$beta, table$SE, table$df_Satt, table$p_Satt))
    )
  }
  # With weights, the service's CR2 is that of the rows times their root weights.
  two_stages <- function(weights = NULL) {
    root <- if (is.null(weights)) 1 else sqrt(rows[[weights]])
    y <- root * rows$y
    X <- root * cbind(1, rows$z, rows$x)
    Z <- root * cbind(1, rows$z, rows$u, rows$v)
    table <- clubSandwich::coef_test(AER::ivreg(y ~ 0 + X | 0 + Z), "CR2", cluster = rows$site)
    instruments <- clubSandwich::constrain_zero(3:4)
    first <- clubSandwich::Wald_test(lm(X[, 3] ~ 0 + Z), instruments, "CR2", cluster = rows$site)
    list(
      fit = list(formula = "y ~ z | x ~ u + v", cluster = "site", weights = weights),
      expected = list(
        coefficients = t_tests(table$beta, table$SE, table$df_Satt, table$p_Satt),
        instruments.first_stage = columns(f_statistic = first$Fstat, p_value = first$p_val)
      )
    )
  }
  list(
    "CR2 with two instruments" = two_stages(),
    "CR2 with two instruments and weights" = two_stages("w"),
    "CR2" = case("y ~ x + z + arm"),
    "CR2 with the clusters absorbed" = case("y ~ x + z | site", "y ~ x + z + site", 2:3),
    "CR2 with two factors absorbed" = case("y ~ x + z | site + year", "y ~ x + z + site + year", 2:3)
  )
}

# Our way to write a fit with instruments, and the way of estimatr and AER, with dummies for effects.
instrumented <- function(exogenous, terms, instruments, absorbed = NULL) {
  common <- paste(c(exogenous, absorbed), collapse = " + ")
  list(
    ours = paste("y ~", paste(c(exogenous, absorbed, terms), collapse = " | "), "~", instruments),
    theirs = as.formula(paste("y ~", common, "+", terms, "|", common, "+", instruments)),
    first_stage = paste("~", common, "+", instruments)
  )
}

estimatr_cases <- function(rows) {
  case <- function(formula, se_type, weights = NULL) {
    is_clustered <- se_type %in% c("CR2", "stata")
    options <- list(se_type = se_type)
    if (is_clustered) options$clusters <- rows$site
    if (!is.null(weights)) options$weights <- rows[[weights]]
    model <- do.call(estimatr::iv_robust, c(list(formula$theirs, rows), options))
    shown <- if (grepl("site", formula$ours)) c("z", "x") else model$term
    # Anderson and Rubin's test of a value is the instrument's t-test in a regression of y - value x.
    on_instrument <- function(response) {
      stage <- as.formula(paste("response", formula$first_stage))
      do.call(estimatr::lm_robust, c(list(stage, cbind(rows, response)), options))
    }
    p_of <- function(value) on_instrument(rows$y - value * rows$x)$p.value[["u"]]
    end <- function(reach) {
      uniroot(function(value) p_of(value) - 0.05, coef(model)[["x"]] + c(0, reach), tol = 1e-13)$root
    }
    first <- on_instrument(rows$x)
    covariance <- switch(se_type, CR2 = "cluster", stata = "CR1", se_type)
    list(
      fit = list(
        formula = formula$ours, covariance = covariance, cluster = if (is_clustered) "site",
        weights = weights
      ),
      expected = list(
        coefficients = with(model, t_tests(coefficients[shown], std.error[shown], df[shown], p.value[shown])),
        instruments.first_stage = columns(f_statistic = first$statistic[["u"]]^2, p_value = first$p.value[["u"]]),
        instruments.anderson_rubin = list(p_value = p_of(0), conf_low = end(-50), conf_high = end(50))
      )
    )
  }
  plain <- instrumented("z + arm", "x", "u")
  absorbed <- instrumented("z", "x", "u", "site + year")
  kinds <- c("classical", "HC0", "HC1", "HC2", "HC3", "CR2", "stata")
  c(sapply(kinds, function(kind) case(plain, kind), simplify = FALSE), list(
    "weights" = case(plain, "HC3", "w"),
    "no intercept" = case(instrumented("0 + z", "x", "u"), "HC1"),
    "HC2 with absorbed effects" = case(absorbed, "HC2"),
    "CR2 with absorbed effects" = case(absorbed, "CR2")
  ))
}

AER_cases <- function(rows) {
  case <- function(formula, weights = NULL) {
    arguments <- list(formula$theirs, data = rows, weights = if (!is.null(weights)) rows[[weights]])
    report <- summary(do.call(AER::ivreg, arguments), diagnostics = TRUE)
    table <- coef(report)
    first <- head(report$diagnostics, -2)
    sargan <- report$diagnostics["Sargan", ]
    list(
      fit = list(formula = formula$ours, weights = weights),
      expected = list(
        coefficients = columns(estimate = table[, 1], std_error = table[, 2]),
        summary = list(
          sigma = report$sigma, r_squared = report$r.squared, adj_r_squared = report$adj.r.squared,
          f_statistic = report$waldtest[1]
        ),
        instruments.first_stage = columns(f_statistic = first[, "statistic"], p_value = first[, "p-value"]),
        instruments.sargan = list(statistic = sargan[["statistic"]], p_value = sargan[["p-value"]])
      )
    )
  }
  list(
    "two instruments" = case(instrumented("z", "x", "u + v")),
    "weights" = case(instrumented("z + arm", "x", "u + v"), "w"),
    "a factor as the instrument" = case(instrumented("1", "z", "arm")),
    "an interaction" = case(instrumented("sex", "x + x:sex", "u + v + u:sex")),
    "transforms" = case(instrumented("log(z)", "x + I(x^2)", "poly(u, 2) + v")),
    "an instrumented factor" = case(instrumented("z", "arm", "year"))
  )
}

fixest_cases <- function(rows) {
  case <- function(formula, vcov, ...) {
    options <- list(formula = formula, ...)
    row_weights <- if (!is.null(options$weights)) rows[[options$weights]]
    model <- fixest::feols(as.formula(formula), rows, vcov, weights = row_weights, fixef.tol = 1e-11)
    table <- fixest::coeftable(model)
    table <- table[order(startsWith(rownames(table), "fit_")), ] # instrumented terms go last
    df <- rep(fixest::degrees_freedom(model, "t"), nrow(table))
    expected <- list(coefficients = t_tests(table[, 1], table[, 2], df, table[, 4]))
    if (is.null(model$iv_first_stage)) { # With instruments, fixest's R squared is its second stage's.
      expected$summary <- list(
        r_squared = fixest::r2(model, "r2")[[1]], within_r_squared = fixest::r2(model, "wr2")[[1]]
      )
    }
    list(fit = options, expected = expected)
  }
  two_way <- "y ~ x + z | site + year"
  list(
    "classical" = case(two_way, "iid", covariance = "classical"),
    "HC1" = case(two_way, "hetero", covariance = "HC1"),
    "CR1" = case(two_way, ~site, covariance = "CR1", cluster = "site"),
    "CR1 in two ways" = case("y ~ x + z | arm", ~ site + year, covariance = "CR1", cluster = "site + year"),
    "weights" = case(two_way, ~site, covariance = "CR1", cluster = "site", weights = "w"),
    "an instrument" = case("y ~ z | site + year | x ~ u", ~site, covariance = "CR1", cluster = "site"),
    "two instruments and two ways" = case(
      "y ~ z | arm | x ~ u + v", ~ site + year, covariance = "CR1", cluster = "site + year", weights = "w"
    )
  )
}

for (name in commandArgs(trailingOnly = TRUE)) {
  if (name == "data") {
    write.csv(make_data(), "data.csv", row.names = FALSE, quote = FALSE)
    next
  }
  cases <- get(paste0(name, "_cases"))(read.csv("data.csv", stringsAsFactors = TRUE))
  packages <- c(name, if (name == "lme4") "lmerTest")
  versions <- sapply(packages, function(package) format(packageVersion(package)), simplify = FALSE)
  # One case to a line, so that a change shows which case it touches.
  as_json <- function(value) jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(12), null = "null")
  lines <- paste0('  "', names(cases), '": ', sapply(cases, as_json), collapse = ",\n")
  text <- paste0('{"versions": ', as_json(versions), ', "cases": {\n', lines, "\n}}")
  writeLines(text, paste0(name, ".json"))
}
