"""PyTorch on resident tensors: fused Adam for equal work, or Muon with kerasmlp's recipe for time to accuracy."""

import time
from itertools import pairwise

import torch
from common import finish, job, mnist, run_epochs

settings = job()
torch.manual_seed(settings.get("seed", 0))
# Adam's moments decay into denormal numbers, which are slow. XLA flushes them too.
torch.set_flush_denormal(True)
bfloat16 = settings.get("precision") == "bfloat16"


def tensors(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    pixels, labels = mnist(part)
    return (torch.tensor(pixels) / 255 - 0.13).to(torch.bfloat16 if bfloat16 else torch.float32), torch.tensor(labels)


def forward(inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=bfloat16):
        return model(inputs).float()


inputs, labels = tensors("train")
started, basis = time.perf_counter(), None
if settings.get("directions"):
    sample = inputs[:6000].float()
    mean, basis = sample.mean(0), torch.pca_lowrank(sample, settings["directions"])[2]


def projected(pixels: torch.Tensor) -> torch.Tensor:
    return pixels if basis is None else pixels @ basis.to(pixels.dtype) - (mean @ basis).to(pixels.dtype)


inputs = projected(inputs)
projecting = time.perf_counter() - started
*hidden, output = (torch.nn.Linear(*shape) for shape in pairwise([inputs.shape[1], *settings["hidden"], 10]))
model = torch.nn.Sequential(*(part for layer in hidden for part in (layer, torch.nn.ReLU(inplace=True))), output)
optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(model.parameters(), fused=True)]
schedules = []
if settings.get("optimizer") == "muon":
    for zeroed in (output.weight, output.bias, *(layer.bias for layer in hidden)):
        torch.nn.init.zeros_(zeroed)
    rate, others = settings["learning_rate"], [*output.parameters(), *(layer.bias for layer in hidden)]
    optimizers = [
        torch.optim.Muon([layer.weight for layer in hidden], rate, weight_decay=0, momentum=0.7, ns_steps=3),
        torch.optim.Adam(others, rate / 10, (0.9, 0.95), fused=True),
    ]
    steps = settings["epochs"] * -(-len(labels) // settings["batch_size"])
    warm_up = steps // 20
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda n: min((n + 1) / (warm_up + 1), (steps - n) / (steps - warm_up)))
        for each in optimizers
    ]


def epoch() -> float:
    losses = []
    for rows in torch.randperm(len(labels)).split(settings["batch_size"]):
        logits = forward(inputs.index_select(0, rows))
        loss = torch.nn.functional.cross_entropy(
            logits, labels[rows], label_smoothing=settings.get("label_smoothing", 0)
        )
        model.zero_grad()
        loss.backward()
        for stepper in (*optimizers, *schedules):
            stepper.step()
        losses.append(loss.detach())
    return float(torch.stack(losses).mean())


seconds = run_epochs(settings["epochs"], epoch)
with torch.no_grad():
    inputs, labels = tensors("t10k")
    finish(seconds, projecting, accuracy=float((forward(projected(inputs)).argmax(1) == labels).float().mean()))
