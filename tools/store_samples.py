"""Writes the samples of the shipped heart model that `compare` searches. Run it after that model has changed:

python -m tools.store_samples
"""

from PartVesselGen.Logic.comparison.model_samples import (
    STORED_COUNT,
    STORED_FOLDER,
    STORED_SEED,
    ModelSamples,
    store_samples,
    stored_path,
)
from PartVesselGen.Logic.generator.model import load_model
from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases


def main() -> None:
    model = load_model("coronary")
    for old in STORED_FOLDER.glob("samples-*.npz"):
        old.unlink()
    for sex in None, "female", "male":
        cases = sample_cases(model, STORED_COUNT, STORED_SEED, SamplingOptions(sex=sex), "cpu")
        store_samples(ModelSamples(tuple(cases)), stored_path(model.fingerprint, sex))


if __name__ == "__main__":
    main()
