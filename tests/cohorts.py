"""Small cohorts on disk."""

from pathlib import Path

from study.data.phantom import frames


def write_cohort(root, patients=40, name="{grade}/p{patient}_{number}.png", size=(24, 24), seed=0):
    """Phantom frames as files. Returns (file, patient, grade) for each."""
    written = []
    for frame in frames(patients, seed):
        file = Path(root, name.format(**vars(frame)))
        file.parent.mkdir(parents=True, exist_ok=True)
        frame.render(64).resize(size).save(file)
        written.append((file, frame.patient, frame.grade))
    return written


def from_folder(root):
    """The overrides that read what `write_cohort` wrote under its usual names."""
    return {"data.path": str(root), "data.patient_pattern": r"^p(\d+)_"}
