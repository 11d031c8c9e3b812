#include "convnet/train/checkpointer.h"

#include <utility>

#include "convnet/train/trainer.h"

namespace convnet {
namespace {

std::pair<Index, Position> stand_of(const Net& net) { return {net.step(), net.record().position}; }

}  // namespace

void Checkpointer::on_run_begin(Trainer& trainer) {
  folder_.require_room_for(trainer.net());
  saved_ = stand_of(trainer.net());
}

std::optional<std::filesystem::path> Checkpointer::on_save_point(Trainer& trainer) {
  const auto stand = stand_of(trainer.net());
  if (std::exchange(saved_, stand) == stand) return std::nullopt;  // so a save that has failed is not tried again
  return folder_.save(trainer.net());
}

}  // namespace convnet
