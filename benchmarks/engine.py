"""Median seconds of one library's fit of arrays: python -m benchmarks.engine NAME"""

import statistics
import sys
import timeit


def leastwise():
    from leastwise.settings import use_one_blas_thread

    use_one_blas_thread()
    from leastwise.api.endpoints.fits import FIT

    return lambda arrays: FIT.compute(FIT.request(**arrays), None)


def statsmodels():
    import statsmodels.api as sm

    return lambda arrays: sm.OLS(arrays["y"], sm.add_constant(arrays["X"])).fit().pvalues


def scikit_learn():
    from sklearn.linear_model import LinearRegression

    return lambda arrays: LinearRegression().fit(arrays["X"], arrays["y"])


if __name__ == "__main__":
    fit = {"leastwise": leastwise, "statsmodels": statsmodels, "scikit-learn": scikit_learn}[
        sys.argv[1]
    ]()
    from benchmarks.data import matrix  # after the library, which may set numpy's threads

    arrays = matrix(1_000_000, 20)
    print(statistics.median(timeit.repeat(lambda: fit(arrays), number=1, repeat=7)))
