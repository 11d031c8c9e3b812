// From config files to a NetSpec. Dialects end here.
#pragma once

#include <functional>

#include "convnet/config/ini.h"
#include "convnet/config/spec.h"

namespace convnet {

struct ReadOptions {
  std::optional<Dialect> dialect;  // in place of the detected one

  /// In the old dialects, a key or section that nothing reads is a warning unless `strict`. In ours it is an error.
  bool strict = false;
  std::function<void(const std::string&)> warn;
};

/// `parameters` may be an empty IniFile if the definition is in our dialect.
NetSpec read_config(const IniFile& definition, const IniFile& parameters, const ReadOptions& options = {});

/// Reads a parameter file again for a stored net: this is how rates are lowered by hand. In our dialect, the keys that
/// it leaves out keep their values, and it may be the definition file itself.
void reread_parameters(NetSpec& spec, const IniFile& parameters, const ReadOptions& options = {});

}  // namespace convnet
