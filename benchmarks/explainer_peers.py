"""shap, shapiq and Captum, each set up to be as fast as it can be.

A peer is a function from numpy rows and an effort to numpy attributions. The effort is the peer's
own setting for accuracy: its number of coalitions, permutations or steps.
"""

from functools import cache

import numpy as np


def numpy_network(weights):
    """Return the network's logit in plain numpy, which is fastest for a peer's small batches."""

    def predict(rows):
        activations = rows.astype(np.float32)
        for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            activations = np.maximum(activations @ kernel + bias, 0)
        return (activations @ weights[-2] + weights[-1])[:, 0].astype(float)

    return predict


def shap_peer(weights, baseline):
    import shap

    explainer = shap.KernelExplainer(numpy_network(weights), baseline[None])

    def explain(rows, effort):
        np.random.seed(0)  # noqa: NPY002 (shap draws from the global generator)
        return explainer.shap_values(rows, nsamples=effort, l1_reg=False, silent=True)

    return explain


def shapiq_peer(weights, baseline):
    import shapiq

    predict = numpy_network(weights)

    @cache
    def approximator(player_count):
        return shapiq.KernelSHAP(player_count, pairing_trick=True, random_state=0)

    def explain_row(row, effort):
        # shap and Skewlight skip the features that equal the baseline, so shapiq does too.
        players = np.flatnonzero(row != baseline)

        def game(coalitions):
            mixed_rows = np.tile(baseline, (len(coalitions), 1))
            mixed_rows[:, players] = np.where(coalitions, row[players], baseline[players])
            return predict(mixed_rows)

        attributions = np.zeros(len(row))
        if len(players):
            values = approximator(len(players)).approximate(min(effort, 2 ** len(players)), game)
            attributions[players] = values.get_n_order_values(1)
        return attributions

    return lambda rows, effort: np.array([explain_row(row, effort) for row in rows])


def _torch_network(weights, device):
    import torch

    layers = []
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        layer = torch.nn.Linear(*kernel.shape)
        layer.weight.data = torch.tensor(kernel.T.copy())
        layer.bias.data = torch.tensor(bias)
        layers += [layer, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1]).to(device).eval().requires_grad_(False)


def _captum_attribute(method, rows, baseline, device, **settings):
    import torch

    inputs = torch.tensor(rows, dtype=torch.float32, device=device)
    baselines = torch.tensor(baseline[None], dtype=torch.float32, device=device)
    return method.attribute(inputs, baselines, target=0, **settings).detach().cpu().numpy()


def gradient_of_sum(forward_fn, inputs, target_ind, additional_forward_args=None):
    """Replace Captum's gradient function with one that gives the same gradients much faster.

    Captum splits the outputs into one tensor for each row and step (`torch.unbind`), and hands
    them all to autograd. For a small network that costs far more than the network does. On a GPU
    each of those tensors also needs a kernel launch. The rows are independent, so the gradient
    of the outputs' sum is the same.
    """
    import torch

    with torch.enable_grad():
        return torch.autograd.grad(forward_fn(*inputs)[:, target_ind].sum(), inputs)


def captum_gradients_peer(weights, baseline, device):
    from captum.attr import IntegratedGradients

    method = IntegratedGradients(_torch_network(weights, device))
    method.gradient_func = gradient_of_sum

    def explain(rows, effort):
        # A CPU is fastest with batches that fit its cache. A GPU is fastest with one batch.
        batch_size = max(len(rows), 8192) if device == "cpu" else None
        return _captum_attribute(
            method, rows, baseline, device, n_steps=effort, internal_batch_size=batch_size
        )

    return explain


def captum_shapley_peer(weights, baseline, device):
    import torch
    from captum.attr import ShapleyValueSampling

    method = ShapleyValueSampling(_torch_network(weights, device))

    def explain(rows, effort):
        torch.manual_seed(0)
        return _captum_attribute(
            method, rows, baseline, device, n_samples=effort, perturbations_per_eval=rows.shape[1]
        )

    return explain
