"""Select the device and the dtype, and distribute a step's work over threads and processes."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from chatling.common.errors import ChatlingError

# Only torch's kernels release the GIL. These two limits keep the fraction of a step that holds it small.
MAX_WORKERS = 8
MIN_MICRO_BATCH_TOKENS = 512
CGROUP_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    thread_count: int
    rank: int  # this process's index under torchrun
    world_size: int
    speed: float = 1.0  # relative to two CPU cores with bfloat16. It is used only to size the model and the schedule.
    worker_count: int = 1  # of `pool`
    pool: ThreadPoolExecutor | None = None
    warning: str | None = None  # why the GPU is not used

    def __str__(self) -> str:
        description = str(self.device)
        if self.device.type == "cpu":
            description += ", 1 thread" if self.thread_count == 1 else f", {self.thread_count} threads"
        if self.world_size > 1:
            description = f"{self.world_size} × {description}"
        return f"{description}, {str(self.dtype).removeprefix('torch.')}"

    def count_micro_batches(self, batch_tokens: int) -> int:
        """A batch has one micro-batch per process, or per worker that it is large enough to occupy."""
        if self.device.type != "cpu":
            return self.world_size
        return max(2, self.world_size, min(self.worker_count, batch_tokens // MIN_MICRO_BATCH_TOKENS))

    def move_to_device(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        if self.device.type == "cuda":  # a copy from pinned memory does not block the host
            return [tensor.pin_memory().to(self.device, non_blocking=True) for tensor in tensors]
        return [tensor.to(self.device) for tensor in tensors]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all processes, in place."""
        if self.world_size > 1:
            dist.all_reduce(tensor)
        return tensor

    def broadcast[T](self, value: T) -> T:
        """Return rank 0's `value` in every process."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, device=torch.device("cpu"))
        return values[0]

    def run_parallel[T](self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Run `tasks` on the workers, and return their results in order."""
        return list((self.pool.map if self.pool else map)(lambda task: task(), tasks))


@contextmanager
def configure_hardware(device_name: str | None) -> Iterator[Hardware]:
    """Configure torch for a run, and restore its settings afterwards.

    On a CPU, a small model's operations are too short for intra-op parallelism, and all stall when one core is busy.
    So each core gets a worker thread that runs whole tasks. Beyond MAX_WORKERS cores, a worker has several cores.
    """
    hardware = _detect_hardware(device_name)
    # Freeing a block this large raises glibc's mmap threshold, so that a step's tensors are reused from the heap
    # instead of being unmapped after each step and zeroed again by the kernel.
    torch.empty(2**25 - 2**16, dtype=torch.uint8)
    with ExitStack() as stack:
        if hardware.device.type == "cuda":
            stack.enter_context(torch.cuda.device(hardware.device))
        elif hardware.device.type == "cpu" and hardware.world_size == 1:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            threads_per_worker = math.ceil(hardware.thread_count / MAX_WORKERS)
            torch.set_num_threads(threads_per_worker)
            if (count := hardware.thread_count // threads_per_worker) > 1:
                pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(threads_per_worker,))
                hardware = replace(hardware, worker_count=count, pool=stack.enter_context(pool))
        try:
            yield hardware
        except torch.OutOfMemoryError as error:
            message = f"{hardware.device} ran out of memory. Use a smaller --batch-tokens or model."
            raise ChatlingError(message) from error


def _detect_hardware(device_name: str | None) -> Hardware:
    """MPS is used only when it is named: a step is hundreds of tiny operations, which suit the CPU."""
    device, warning = _parse_device(device_name or ("cuda" if torch.cuda.is_available() else "cpu")), None
    if device.type == "cuda" and (error := _find_device_error(device)):
        if device_name or "WORLD_SIZE" in os.environ:
            raise ChatlingError(f"PyTorch cannot run on {device}: {error} Use --device cpu.")
        device, warning = torch.device("cpu"), f"PyTorch cannot run on {device}, so the CPU is used: {error}"
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    is_distributed = dist.is_available() and dist.is_initialized()
    rank, world_size = (dist.get_rank(), dist.get_world_size()) if is_distributed else (0, 1)
    dtype = torch.bfloat16 if _has_native_bfloat16(device) else torch.float32
    thread_count = _count_threads()
    # An estimate, unlike a measurement, is deterministic. So a run without a time budget is reproducible.
    cpu_speed = min(thread_count, 16) ** 0.7 / 2**0.7 * (1 if dtype == torch.bfloat16 else 0.4)
    speed = world_size * {"cpu": cpu_speed, "mps": 2.0, "cuda": 15.0}[device.type]
    return Hardware(device, dtype, thread_count, rank, world_size, speed, warning=warning)


def _count_threads() -> int:
    """torch counts all of a host's cores in a container. Apply its CPU quota, unless OMP_NUM_THREADS is set."""
    # joblib.cpu_count reads the same files, of cgroup v2 and v1, but importing joblib would delay every run.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such cgroup, or a quota of "max"
            quota, period = (int(word) for name in names for word in (CGROUP_ROOT / name).read_text().split())
            if quota > 0 and "OMP_NUM_THREADS" not in os.environ:
                return min(torch.get_num_threads(), math.ceil(quota / period))
    return torch.get_num_threads()


def _parse_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ChatlingError(f"There is no device called {name!r}. Use cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    is_available = {
        "cpu": True,
        "cuda": (device.index or 0) < torch.cuda.device_count() and torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
    }
    if not is_available.get(device.type):
        raise ChatlingError(f"PyTorch finds no {name} device on this machine. Use --device cpu.")
    return device


def _find_device_error(device: torch.device) -> str | None:
    """Run a kernel on `device`: torch also lists a GPU that is out of memory, or that its kernels do not support."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0].rstrip(".") + "."
    return None


def _has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"  # which ATEN_CPU_CAPABILITY can lower
        and torch.cpu.get_capabilities().get("avx512_bf16")
        and torch.backends.mkldnn.is_available()
    )
