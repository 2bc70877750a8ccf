"""What a user is told when PyTorch cannot use the card, or Triton cannot. Stand-ins play the card and the build."""

import sys

import pytest

from somatlas import SOM
from somatlas.errors import InputError

torch = pytest.importorskip("torch", reason="the GPU engine needs PyTorch")
device = pytest.importorskip("somatlas._core.devices.gpu.device")

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver."
NO_CODE = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be reported"


@pytest.fixture
def pretend(monkeypatch):
    def install(cuda="13.0", hip=None, n_cards=1, capability=(8, 0), failure=None):
        def launch(target):
            if failure:
                raise RuntimeError(failure)

        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: n_cards)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda target: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
        monkeypatch.setattr(device, "_launch_kernel", launch)
        monkeypatch.setattr(device, "_choose_kernels", device._choose_kernels.__wrapped__)

    return install


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"cuda": None, "n_cards": 0}, "only for the CPU.* uninstall torch .* install a CUDA build"),
        ({"n_cards": 0}, r"needs an NVIDIA driver for CUDA 13\.0.* install a build for that CUDA"),
        ({"failure": OLD_DRIVER}, r"too old \(found version 11040\)\)\. Update the driver, or uninstall torch"),
        ({"failure": NO_CODE}, r"on the device\)\. This build has code only for sm_75, sm_90\..* an older CUDA"),
        ({"failure": "CUDA error: out of memory"}, r"cannot use the card \(CUDA error: out of memory\)\.$"),
        ({"cuda": None, "hip": "7.0", "n_cards": 0}, r"finds 0 cuda device\(s\) here\.$"),
    ],
)
def test_a_build_that_cannot_use_the_card_says_what_to_install(pretend, machine, message):
    pretend(**machine)
    with pytest.raises(InputError, match=f"^device='cuda' is not available: .*{message}") as refusal:
        SOM(device="cuda").fit([[1.0], [2.0]])
    assert refusal.value.parameter == "device"


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"capability": (7, 5)}, r"compute capability 8\.0"),
        ({"cuda": None, "hip": "7.0"}, "an NVIDIA card"),
        ({}, "Triton, which needs Linux and a C compiler, cannot run here"),
    ],
)
def test_a_card_without_triton_gets_a_warning(pretend, monkeypatch, machine, reason):
    pretend(**machine)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(UserWarning, match=f"{reason}.* may be slower than device='cpu'"):
        assert device.Gpu("cuda", 1)._kernels is device.PlainKernels
