"""Linear mixed models, in the notation of Bates, Mächler, Bolker and Walker (2015).

    y = Xβ + ZΛu + e        u and e are independent, each with covariance sigma² I

Z has a column for each random effect at each level of each grouping. Λ is the relative covariance
root. It is block diagonal, and repeats one `(q, q)` block for every level of a grouping that has q
effects. u holds the spherical effects, and Λu the effects on the user's columns. With F = ZΛ, the
response has covariance sigma² V, where V = I + FF'. Weights are already in the rows.

`products` reduces the rows, once, to what the likelihood needs. `criterion` gives the deviance at
one Λ, `search` finds the Λ that minimises it, and `estimates` reads the effects and tests there.
"""
