"""`cupyx.scipy.sparse`: matrices that hold the arrays of a SciPy matrix on the device, and compute nothing."""

from tests.cuda.emulator.namespace import asarray


class _Matrix:
    _arrays = ("data", "indices", "indptr")

    def __init__(self, arg1):
        self._host = arg1.asformat(self.format)
        for name in self._arrays:
            setattr(self, name, asarray(getattr(self._host, name)))

    shape = property(lambda self: self._host.shape)
    dtype = property(lambda self: self.data.dtype)

    def get(self):
        self.data.get()  # which counts as a download
        return self._host.copy()


class csr_matrix(_Matrix):
    format = "csr"


class csc_matrix(_Matrix):
    format = "csc"


class coo_matrix(_Matrix):
    _arrays, format = ("data", "row", "col"), "coo"

    def tocoo(self):
        return self


def issparse(x):
    return isinstance(x, _Matrix)
