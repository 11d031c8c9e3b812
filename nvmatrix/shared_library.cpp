#include "nvmatrix/shared_library.h"

#include <dlfcn.h>

namespace nvmatrix {

SharedLibrary::SharedLibrary(const std::string& title, const std::vector<std::string>& candidates,
                             const std::string& cure, Names names) {
  std::string failures;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | (names == Names::kGlobal ? RTLD_GLOBAL : RTLD_LOCAL));
    if (handle_ != nullptr) {
      file_ = candidate;
      return;
    }
    failures += concat(failures.empty() ? "" : "; ", dlerror());
  }
  throw DeviceError("cannot load ", title, " (", failures, "): ", cure);
}

void* SharedLibrary::address_of(const std::string& name) const { return dlsym(handle_, name.c_str()); }

}  // namespace nvmatrix
