from leastwise.settings import use_one_blas_thread

use_one_blas_thread()
