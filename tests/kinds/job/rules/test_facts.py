import pytest

from gpu_warden.kinds.job.rules.facts import End, cause_of


@pytest.mark.parametrize(
    "reason",
    [
        "torch.OutOfMemoryError: CUDA out of memory",
        "AlgorithmError: CUDA_ERROR_OUT_OF_MEMORY",
        "cudaErrorMemoryAllocation",
        "CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate",
        "CUDNN_STATUS_ALLOC_FAILED",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        "OSError: [Errno 12] Cannot allocate memory",
        "DefaultCPUAllocator: can't allocate memory",
        "DefaultCPUAllocator: not enough memory",
        "Unable to allocate 74.5 GiB for an array",
        "memory allocation of 1024 bytes failed",
        "ResourceExhaustedError: OOM when allocating tensor",
        "python invoked oom-killer",
        "Detected 1 oom_kill event",
        "OOMKilled",
        "spawn ENOMEM",
        "Please use an instance type with more memory.",
    ],
)
def test_out_of_memory_has_many_spellings(reason):
    assert cause_of(reason) is End.OUT_OF_MEMORY


@pytest.mark.parametrize(
    "reason",
    [
        "exit code 137",
        "CUDA error: an illegal memory access was encountered",
        "No room left on device, in zoom.py",
        "CapacityError: Unable to allocate the requested instances",
        "a collective timed out on rank 3",
    ],
)
def test_other_failures_are_not_given_a_cause(reason):
    assert cause_of(reason) is End.FAILED
