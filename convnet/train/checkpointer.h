// Saves a run in its folder at each save point, unless nothing has happened since the last.
#pragma once

#include "convnet/train/callback.h"
#include "convnet/train/checkpoint_folder.h"

namespace convnet {

/// Either every rank has one, or none.
class Checkpointer final : public Callback {
 public:
  /// The folder must outlive it.
  explicit Checkpointer(CheckpointFolder& folder) : folder_(folder) {}

  void on_run_begin(Trainer& trainer) override;
  std::optional<std::filesystem::path> on_save_point(Trainer& trainer) override;

 private:
  CheckpointFolder& folder_;
  std::pair<Index, Position> saved_;  // the step and the position
};

}  // namespace convnet
