#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
