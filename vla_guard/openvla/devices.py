"""Whether a device can run the model, found out before anything is downloaded."""

import gc
import warnings

import psutil
import torch

from vla_guard.core.errors import InputError, SetupError

GIB = 1 << 30
DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
# One action's KV cache and activations, as a share of the weights' size: 1.1 GiB for the 7B model.
WORKING_MEMORY_SHARE = 0.08
# Compute capabilities. Cards before Ampere only emulate bfloat16, and Blackwell needs CUDA 12.8.
AMPERE, BLACKWELL = (8, 0), (10, 0)

_REINSTALL = "pip install --force-reinstall torch torchvision"
# This build runs on drivers from 525, and on cards from Maxwell to Hopper.
_REINSTALL_FOR_CUDA_12 = f"{_REINSTALL} --index-url https://download.pytorch.org/whl/cu126"
_WITHOUT_A_GPU = (
    'Run `vla-guard doctor` to see why, or pass --device cpu (device="cpu" in Python), which is very slow '
    "for the 7B model."
)


class NoGpu(SetupError):
    """The machine has no such GPU, as opposed to one that does not work.

    Attributes:
        cause: Why PyTorch sees none.
    """

    cause = ""


def check_device(name: str | torch.device) -> torch.device:
    """The device, once a kernel has run on it.

    Raises:
        InputError: `name` is not the name of a device.
        SetupError: It does not work here. The message has the command that mends it.
    """
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device. Use cuda, cuda:N or cpu.") from error
    if device.type == "cuda":
        # PyTorch warns at length about the very faults that the errors below name.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _check_gpu(device)
    return device


def choose_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """`dtype`, or by default the fastest that the device has in hardware."""
    if isinstance(dtype, torch.dtype) and dtype.is_floating_point:
        return dtype
    if isinstance(dtype, str) and dtype in DTYPES:
        return DTYPES[dtype]
    if dtype is not None:
        raise InputError(f"dtype is {dtype!r}; choose from {', '.join(DTYPES)}.")
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= AMPERE else torch.float16


def dtype_name(dtype: torch.dtype) -> str:
    """The name that `--dtype` takes, such as "bfloat16"."""
    return str(dtype).removeprefix("torch.")


def free_memory(device: torch.device) -> int:
    """The device's free memory in bytes. On a GPU that includes what PyTorch holds for reuse."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device_index(device))[0] + unused


def release_memory() -> None:
    """Hand the GPU memory of dropped tensors and graphs back to the driver."""
    gc.collect()
    torch.cuda.empty_cache()


def check_room(device: torch.device, dtype: torch.dtype, parameters: int) -> None:
    """Raises `SetupError` unless a model of that many parameters, and one action, fit the free memory."""
    needed = parameters * dtype.itemsize * (1 + WORKING_MEMORY_SHARE)
    free = free_memory(device)
    if needed <= free:
        return
    advice = "nvidia-smi shows what holds the rest." if device.type == "cuda" else "Close other programs."
    if dtype.itemsize > 2:
        advice += " --dtype bfloat16 needs half as much."
    raise SetupError(
        f"The model needs {needed / GIB:.1f} GiB, and {device} has {free / GIB:.1f} GiB free. {advice}"
    )


def device_index(device: torch.device) -> int:
    """A GPU's number among those that CUDA shows to this process."""
    return torch.cuda.current_device() if device.index is None else device.index


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error` came of a full GPU. PyTorch, the driver and cuBLAS each word that differently."""
    # A failed graph capture raises an error of its own on top of the first.
    while error is not None:
        if isinstance(error, torch.cuda.OutOfMemoryError):
            return True
        if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
            return True
        error = error.__context__
    return False


def _check_gpu(device: torch.device) -> None:
    # This count comes from the driver's management library, so it includes GPUs that PyTorch cannot use.
    count = torch.cuda.device_count()
    if (device.index or 0) >= count:
        absent = NoGpu(f"PyTorch finds no CUDA GPU for {str(device)!r}. {_WITHOUT_A_GPU}")
        if torch.version.cuda is None:
            absent.cause = f"it is a CPU-only build. If this machine has a GPU, run: {_REINSTALL}"
        else:
            absent.cause = f"it sees {count} GPUs. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        raise absent
    build = f"PyTorch {torch.__version__}, built for CUDA {torch.version.cuda}"
    try:
        capability = torch.cuda.get_device_capability(device)
    except RuntimeError as error:
        if "too old" in str(error) or "insufficient" in str(error):
            raise SetupError(
                f"The NVIDIA driver is too old for {build}. Update it, or run: {_REINSTALL_FOR_CUDA_12}"
            ) from error
        raise SetupError(f"CUDA did not start ({_first_line(error)}). Check nvidia-smi.") from error
    try:
        _run_a_kernel(device)
    except RuntimeError as error:
        gpu = torch.cuda.get_device_name(device)
        if "no kernel image" in str(error) or "ARCH_MISMATCH" in str(error):
            command = _REINSTALL if capability >= BLACKWELL else _REINSTALL_FOR_CUDA_12
            raise SetupError(f"{build}, has no kernels for the {gpu}. Run: {command}") from error
        raise SetupError(
            f"The {gpu} cannot run a kernel ({_first_line(error)}). nvidia-smi shows what holds it."
        ) from error


def _run_a_kernel(device: torch.device) -> None:
    ones = torch.ones(8, 8, device=device)
    (ones @ ones).sum().item()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
