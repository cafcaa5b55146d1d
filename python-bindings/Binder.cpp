#include "Binder.h"

namespace nf::python {
namespace {

nb::object objectOf(const Literal &literal) {
  return std::visit(
      []<typename T>(T value) -> nb::object {
        if constexpr (std::is_same_v<T, std::monostate>)
          return nb::none();
        else
          return nb::cast(value);
      },
      literal);
}

/// NumPy's scalars count as numbers. A tensor does not, since its gradient would be lost.
bool isNumber(nb::handle object, const char *kind) {
  return !PyBool_Check(object.ptr()) &&
         nb::isinstance(object, nb::module_::import_("numbers").attr(kind));
}

bool isBool(nb::handle object) {
  return PyBool_Check(object.ptr()) ||
         std::string_view(Py_TYPE(object.ptr())->tp_name).starts_with("numpy.bool");
}

/// Of an integer that fits 64 bits, signed or unsigned. Otherwise -1, with Python's error set.
int64_t bitsOf(nb::handle integer) {
  int overflow = 0;
  int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0)
    return value;
  return static_cast<int64_t>(PyLong_AsUnsignedLongLong(nb::int_(integer).ptr()));
}

} // namespace

Binder::Binder(const Function &function) : function_(function) {
  for (const Parameter &parameter : function.parameters()) {
    names_.push_back(interned(parameter.name.c_str()));
    defaults_.push_back(parameter.defaultValue ? objectOf(*parameter.defaultValue) : nb::object());
  }
}

size_t Binder::positionOf(nb::handle keyword) const {
  for (size_t i = 0; i < names_.size(); ++i)
    if (names_[i].is(keyword))
      return i;
  const char *name = PyUnicode_AsUTF8(keyword.ptr());
  if (!name)
    throw nb::python_error();
  return unwrap(function_.positionOf(name));
}

void Binder::bind(nb::handle positional, nb::handle keywords, std::span<nb::handle> objects) const {
  const std::vector<Parameter> &parameters = function_.parameters();
  auto count = static_cast<size_t>(PyTuple_GET_SIZE(positional.ptr()));
  if (count > parameters.size())
    throw Error(function_.name() + " takes " + std::to_string(parameters.size()) +
                " arguments, but " + std::to_string(count) + " were given");
  for (size_t i = 0; i < count; ++i)
    objects[i] = PyTuple_GET_ITEM(positional.ptr(), i);

  PyObject *keyword = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0;
       keywords.is_valid() && PyDict_Next(keywords.ptr(), &at, &keyword, &value);) {
    size_t position = positionOf(keyword);
    if (objects[position].is_valid())
      throw Error(function_.name() + " is given " + parameters[position].name + " twice");
    objects[position] = value;
  }
  for (size_t i = count; i < parameters.size(); ++i)
    if (!objects[i].is_valid() && !(objects[i] = defaults_[i]).is_valid())
      throw Error(function_.name() + " needs the argument " + parameters[i].name);
}

Argument Binder::readScalar(size_t position, nb::handle object) const {
  const Parameter &parameter = function_.parameters()[position];
  auto converted = [&](auto value) -> Argument {
    if (value != -1 || !PyErr_Occurred())
      return value;
    PyErr_Clear();
    throw Error(parameter.name + " does not fit in 64 bits");
  };
  PyObject *given = object.ptr();
  if (object.is_none() && parameter.isOptional)
    return std::nullopt;
  if (parameter.kind == Parameter::Kind::Float &&
      (PyFloat_Check(given) || PyLong_CheckExact(given) || isNumber(object, "Real")))
    return converted(PyFloat_AsDouble(given));
  if ((parameter.kind == Parameter::Kind::Int || parameter.kind == Parameter::Kind::Index) &&
      (PyLong_CheckExact(given) || isNumber(object, "Integral")))
    return converted(PyLong_AsLongLong(given)).passedTo(parameter);
  if (parameter.kind == Parameter::Kind::Seed &&
      (PyLong_CheckExact(given) || isNumber(object, "Integral")))
    return converted(bitsOf(object)).passedTo(parameter);
  if (parameter.kind == Parameter::Kind::Bool && isBool(object))
    return PyObject_IsTrue(given) == 1;
  throw Error(parameter.name + " must be " + parameter.annotation + ", not " +
              (object.is_none() ? "None" : typeNameOf(object)));
}

} // namespace nf::python
