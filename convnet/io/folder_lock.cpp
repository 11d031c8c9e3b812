// A POSIX record lock works over NFS and is not passed on to child processes, which may outlive the run. It does not
// keep out other threads, though, so a set of this process's folders does that.
#include "convnet/io/folder_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <set>

#include "convnet/errors.h"

namespace convnet {
namespace {

std::mutex held_mutex;

std::set<std::filesystem::path>& held_files() {
  static std::set<std::filesystem::path> files;
  return files;
}

[[noreturn]] void refuse(const std::filesystem::path& folder, pid_t process) {
  throw CheckpointError("another run", process > 0 ? concat(" (process ", process, ')') : "", " is saving in ",
                        folder.string(), "; stop it, or save in another folder");
}

}  // namespace

FolderLock::FolderLock(const std::filesystem::path& folder) {
  std::error_code error;
  file_ = std::filesystem::canonical(folder, error) / ".convnet-lock";
  if (error) throw CheckpointError("cannot save checkpoints in ", folder.string(), ": ", error.message());
  const std::scoped_lock guard(held_mutex);
  if (held_files().contains(file_)) refuse(folder, getpid());
  while (!try_lock(folder)) close(descriptor_);
  held_files().insert(file_);
}

// False if the run before removed the file just after it was opened here.
bool FolderLock::try_lock(const std::filesystem::path& folder) {
  descriptor_ = open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0)
    throw CheckpointError("cannot save checkpoints in ", folder.string(), ": ", std::strerror(errno));
  struct flock whole{};
  whole.l_type = F_WRLCK;
  // Any other failure means that the file system has no locks, which is no reason not to train.
  if (fcntl(descriptor_, F_SETLK, &whole) != 0 && (errno == EACCES || errno == EAGAIN)) {
    static_cast<void>(fcntl(descriptor_, F_GETLK, &whole));
    close(descriptor_);
    refuse(folder, whole.l_pid);
  }
  struct stat opened{};
  return fstat(descriptor_, &opened) != 0 || opened.st_nlink > 0;
}

FolderLock::~FolderLock() {
  const std::scoped_lock guard(held_mutex);
  unlink(file_.c_str());
  close(descriptor_);
  held_files().erase(file_);
}

}  // namespace convnet
