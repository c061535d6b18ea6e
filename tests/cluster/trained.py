"""A study whose one run, `mnist`, certifies a trained model as it is."""

from studies import save_config, write_bars


def study_of_trained(folder, **model):
    """Write a study whose run `mnist` certifies the trained model in `model`, and return the folder."""
    write_bars(folder / "bars.npz")
    certify = {"route": "holdout", "radii": [0], "holdout_trials": 20, "test_trials": 0, "shards": 1}
    run = {"data": "mnist", "unseen": "train", "prior": {"epochs": 0}, "certify": certify, **model}
    config = {"preset": "demo", "sources": {"mnist": "bars.npz"}, "runs": {"mnist": run}, "figures": {}}
    save_config(folder, config)
    return folder
