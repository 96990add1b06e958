#include "module.hpp"

using namespace schuss;
using namespace python;

NB_MODULE(_core, module) {
  const nb::exception<Error> refused(module, "Error", PyExc_ValueError);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const FileError& error) {
      const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), message).ptr());
    }
  });

  module.def("version", version);
  module.def("active_target", active_target, "The kernels in use: portable, avx2, avx512 or neon.");
  module.def("supported_targets", supported_targets);
  module.def("set_target", set_target, "name"_a);
  module.def("default_threads", default_threads);
  bind_rules(module);
  bind_optimizer(module);
  bind_models(module);
  bind_fitting(module);
  bind_torch(module);
}
