// The layout of PyTorch's Flight Recorder, as comments in this file's assembly: nothing is linked.
#include <cstddef>
#include <type_traits>

#if __has_include(<torch/csrc/distributed/c10d/FlightRecorderDetail.hpp>)
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>
using Recorder = c10d::FlightRecorder<c10::Event>;  // it holds only pointers to its events
#elif __has_include(<torch/csrc/distributed/c10d/FlightRecorder.hpp>)
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>
using Recorder = c10d::FlightRecorder;
#else
#include <torch/csrc/distributed/c10d/NCCLUtils.hpp>
using Recorder = c10d::NCCLTraceBuffer;
#endif
#include <torch/csrc/profiler/combined_traceback.h>

#define SAY(name, value) asm volatile("# layout " name " %c0" ::"i"(value))
#define SAY_IF_PRESENT(name, type, member) \
    if constexpr (requires { &type::member; }) SAY(name, offsetof(type, member))

template <typename R, typename E = typename R::Entry>
void describe() {
    SAY("string_size", sizeof(std::string));
    SAY("entries", offsetof(R, entries_));
    SAY("capacity", offsetof(R, max_entries_));
    SAY("next_slot", offsetof(R, next_));
    SAY("next_id", offsetof(R, id_));
    SAY_IF_PRESENT("epoch", R, reset_epoch_);
    SAY("entry_size", sizeof(E));
    SAY("id", offsetof(E, id_));
    SAY("group_id", offsetof(E, pg_id_));
    SAY("group_name", offsetof(E, pg_name_));
    SAY("collective_number", offsetof(E, collective_seq_id_));
    SAY("transfer_number", offsetof(E, p2p_seq_id_));
    SAY("title", offsetof(E, profiling_name_));
    SAY("traceback", offsetof(E, traceback_));
    SAY("end_event", offsetof(E, end_));
    SAY("timeout", offsetof(E, timeout_ms_));
    SAY("is_transfer", offsetof(E, isP2P_));
    SAY("input_dims", offsetof(E, input_dims_));
    SAY("input_dtypes", offsetof(E, input_dtypes_));
    SAY("output_dims", offsetof(E, output_dims_));
    SAY("dim_size", sizeof(typename decltype(E::input_dims_)::value_type));
    SAY("sizes", offsetof(E, sizes_));
    SAY_IF_PRESENT("thread", E, thread_id_);
    SAY("retired", offsetof(E, retired_));
    SAY("python_frames", offsetof(torch::CapturedTraceback, frames_));

    // What the reader takes for granted.
    static_assert(sizeof(torch::CapturedTraceback::PyFrame) == 16);
    static_assert(sizeof(c10::ScalarType) == 1);
    static_assert(sizeof(decltype(E::sizes_)::Size) >= 4);
    static_assert(offsetof(decltype(E::sizes_), Size) == 8);
}
template void describe<Recorder>();

void name_dtypes() {
#define SAY_DTYPE(type, name) \
    asm volatile("# dtype " #name " %c0" ::"i"(static_cast<int>(c10::ScalarType::name)));
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX_AND_QINTS(SAY_DTYPE)
}
