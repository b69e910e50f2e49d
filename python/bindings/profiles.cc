#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include "headrace/profile.h"
#include "module.h"
#include "values.h"

namespace hr::python {

void bind_profiles(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("__init__",
           [](Profile* self, const std::filesystem::path& folder, const std::string& options) {
             released([&] { new (self) Profile(folder, options); });
           })
      .def("stop", [](Profile& profile) {
        const ProfileResult result = released([&] { return profile.stop(); });
        nb::list findings;
        for (const std::string& finding : result.findings) findings.append(to_str(finding));
        return nb::make_tuple(result.report, findings);
      });
  nb::class_<ProfileRange>(module, "ProfileRange")
      .def("__init__",
           [](ProfileRange* self, const nb::str& name) { new (self) ProfileRange(to_bytes(name)); });
}

}  // namespace hr::python
