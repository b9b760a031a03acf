# Usage: Rscript mixsqp.R FILE ROWS COLUMNS REPEATS. Prints seconds and gap for each setting.
arguments <- commandArgs(trailingOnly = TRUE)
size <- as.numeric(arguments[2:3])
L <- matrix(readBin(arguments[1], "double", prod(size)), size[1])
exact <- list(eps = 1e-12, convtol.sqp = 1e-10, convtol.activeset = 1e-13, maxiter.sqp = 40)
settings <- list(
  defaults = list(),
  "tight, low rank" = c(exact, tol.svd = 1e-10),
  "tight, full rank" = c(exact, tol.svd = 0)
)
for (name in names(settings)) {
  control <- c(settings[[name]], verbose = FALSE)
  times <- c()
  for (i in seq_len(as.numeric(arguments[4]))) {
    times[i] <- system.time(fit <- suppressWarnings(mixsqp::mixsqp(L, control = control)))[3]
  }
  x <- fit$x / sum(fit$x)
  gap <- max(crossprod(L, 1 / (L %*% x))) / size[1] - 1
  cat(name, min(times), gap, sep = "\t", fill = TRUE)
}
