// Writes a file so that it is either whole or not there.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace convnet {

/// Writes the pieces beside `path`, flushes them to disk, and renames. Throws CheckpointError, and then leaves any
/// earlier file at `path` as it was.
void write_atomically(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

/// If this is the name of a file that write_atomically() had not finished, the name that it was to get.
std::optional<std::string> target_of_partial(std::string_view name);

}  // namespace convnet
