/* Runs a Python function that builds objects, sorts, formats and catches exceptions. */
#include <Python.h>

#include "workload.h"

static PyObject *job;

static void set_up(int size)
{
    PyObject *globals, *module;
    PyConfig config;

    PyConfig_InitIsolatedConfig(&config);
    config.use_hash_seed = 1;
    config.site_import = config.install_signal_handlers = 0;
    Py_InitializeFromConfig(&config);
    module = PyImport_AddModule("__main__");
    globals = PyModule_GetDict(module);
    PyModule_AddIntConstant(module, "size", size);
    if (!PyRun_String("def job(round):\n"
                      "    totals = {}\n"
                      "    for i in range(size):\n"
                      "        word = f'item{(i * 7919 + round) % 97}'\n"
                      "        try:\n"
                      "            totals[word] += len(word.upper().split('E'))\n"
                      "        except KeyError:\n"
                      "            totals[word] = i\n"
                      "    return len(repr(sorted(totals.items(), key=lambda pair: -pair[1])))\n",
                      Py_file_input, globals, globals))
        abort();
    job = PyDict_GetItemString(globals, "job");
}

long root(int round)
{
    PyObject *result = PyObject_CallFunction(job, "i", round);
    long length = PyLong_AsLong(result);

    Py_DECREF(result);
    return length;
}
