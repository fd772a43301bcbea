// Stands in for ProcessGroupNCCL, which needs a GPU: it gives entries to libtorch_cuda's own Flight
// Recorder. The functions are hidden in that library, so the caller finds their addresses.
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

using Tensors = std::vector<void *>;  // an at::Tensor is one pointer
using Name = std::tuple<std::string, std::string>;
using Record = std::optional<size_t>(void *, size_t, const Name &, size_t, size_t, size_t,
                                     std::string, const Tensors &, const Tensors &, void *, void *,
                                     std::chrono::milliseconds, std::shared_ptr<void>, bool);
using Retire = void(void *, std::optional<size_t>, bool);
using RetireInEpoch = void(void *, std::optional<size_t>, std::optional<size_t>, bool);

static long event[32], status[64];  // zeros: an event that was never created needs no driver

extern "C" size_t enqueue(Record *record, void *recorder, size_t group, const char *name,
                          const char *description, size_t collective, size_t transfer,
                          const char *title, void *tensor, bool has_event, bool is_transfer) {
    Tensors tensors(tensor ? 1 : 0, tensor);
    auto id = record(recorder, group, {name, description}, collective, transfer, 0, title, tensors,
                     tensors, nullptr, has_event ? event : nullptr, std::chrono::minutes(10),
                     std::shared_ptr<void>(status, [](void *) {}), is_transfer);
    return id.value_or(0);
}

extern "C" void retire(void *retire_id, void *recorder, size_t id, bool was_reset) {
    if (was_reset)
        reinterpret_cast<RetireInEpoch *>(retire_id)(recorder, id, 1, false);
    else
        reinterpret_cast<Retire *>(retire_id)(recorder, id, false);
}
