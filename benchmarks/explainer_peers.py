"""shap, shapiq and Captum, well configured, as functions of rows and a number of evaluations."""

import numpy as np


def shapley_peers(predict, baseline):
    """By name, a function of (rows, effort)."""
    import shap
    import shapiq

    def with_shap(rows, effort):
        np.random.seed(0)  # noqa: NPY002 (shap draws from the global generator)
        explainer = shap.KernelExplainer(predict, baseline[None])
        return explainer.shap_values(rows, nsamples=effort, l1_reg=False, silent=True)

    def with_shapiq(rows, effort):
        found = np.zeros(rows.shape)
        for row, own in zip(rows, found, strict=True):
            # Like the others, it is spared the features that equal the baseline.
            active = np.flatnonzero(row != baseline)

            def game(coalitions, row=row, active=active):
                mixed = np.tile(baseline, (len(coalitions), 1))
                mixed[:, active] = np.where(coalitions, row[active], baseline[active])
                return predict(mixed)

            if len(active):
                sampler = shapiq.KernelSHAP(len(active), pairing_trick=True, random_state=0)
                own[active] = sampler.approximate(
                    min(effort, 2 ** len(active)), game
                ).get_n_order_values(1)
        return found

    return {"shap": with_shap, "shapiq": with_shapiq}


def captum_peers(weights, baseline, device):
    """Captum on the same weights: by name, a function of (rows, effort) from numpy to numpy."""
    import captum.attr
    import torch

    layers = []
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        layer = torch.nn.Linear(*kernel.shape)
        layer.weight.data, layer.bias.data = torch.tensor(kernel.T.copy()), torch.tensor(bias)
        layers += [layer, torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers[:-1]).to(device).eval().requires_grad_(False)
    foil = torch.tensor(baseline[None], dtype=torch.float32, device=device)

    def run(method, rows, **settings):
        inputs = torch.tensor(rows, dtype=torch.float32, device=device)
        return method(model).attribute(inputs, foil, target=0, **settings).detach().cpu().numpy()

    def gradients(rows, effort):
        # On a CPU it is fastest with batches that fit the cache.
        size = max(len(rows), 8192) if device == "cpu" else None
        return run(captum.attr.IntegratedGradients, rows, n_steps=effort, internal_batch_size=size)

    def shapley(rows, effort):
        torch.manual_seed(0)
        return run(
            captum.attr.ShapleyValueSampling,
            rows,
            n_samples=effort,
            perturbations_per_eval=rows.shape[1],
        )

    return {"integrated-gradients": gradients, "shapley": shapley}
