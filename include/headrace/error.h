#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <system_error>

#include "headrace/export.h"

namespace hr {

/// The base of everything that Headrace throws.
class HR_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The model file or the graph is at fault.
class HR_API ModelError : public Error {
 public:
  using Error::Error;
};

/// An argument, or the data given to a model, is at fault.
class HR_API InputError : public Error {
 public:
  using Error::Error;
};

/// A wait reached its deadline. Nothing was fed or taken.
class HR_API TimeoutError : public Error {
 public:
  using Error::Error;
};

/// The system refused to read or write a file.
class HR_API FileError : public Error {
 public:
  FileError(const std::string& message, std::error_code code) : Error(message), code_(code) {}
  std::error_code code() const { return code_; }

 private:
  std::error_code code_;
};

/// A pipeline node failed on one message, or while it was being set up (then `id` is 0).
class HR_API NodeError : public Error {
 public:
  NodeError(std::string node, int64_t id, std::exception_ptr cause);
  const std::string& node() const { return node_; }
  int64_t id() const { return id_; }
  const std::exception_ptr& cause() const { return cause_; }

 private:
  std::string node_;
  int64_t id_;
  std::exception_ptr cause_;
};

}  // namespace hr
