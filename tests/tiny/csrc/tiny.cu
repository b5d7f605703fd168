#include <Python.h>

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
