// Telling the three dialects apart. Only ours has a marker.
#pragma once

#include "convnet/config/ini.h"
#include "convnet/config/key.h"

namespace convnet {

/// The [net] section, unless there is none or it is a layer that happens to have that name.
const IniSection* net_section(const IniFile& definition);

/// The [run] section of a file that has a [net] section, or null.
const IniSection* run_section(const IniFile& definition);

Dialect detect_dialect(const IniFile& definition, const IniFile& parameters);

}  // namespace convnet
