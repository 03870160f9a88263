import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.errors import InputError
from search_spaces.space import Range, grid, values
from search_spaces.study_file import PRESETS, load_settings, to_yaml

FIVE = {
    "diffusion.min_snr_gamma",
    "diffusion.synthetic_ratio",
    "sampling.guidance_scale",
    "augmentation.epsilon",
    "regressor.listnet_weight",
}


@pytest.fixture
def load(tmp_path):
    def load(text, *sets, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "mine.yaml", sets)

    return load


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_names_its_study_and_survives_being_saved(preset, load):
    settings = load_settings(preset, ["data.path=phantom"])
    assert settings.name == preset
    assert load(to_yaml(settings.to_store())) == settings


@pytest.mark.parametrize("preset", ["smoke", "demo", "cpu", "joint"])
def test_the_sweeping_presets_sweep_all_five_settings_on_five_folds(preset):
    settings = load_settings(preset, ["data.path=phantom"])
    assert (set(settings.search.space), settings.splits.folds) == (FIVE, 5)


def test_a_given_space_replaces_the_inherited_one(load):
    guidance = {"sampling.guidance_scale": [1, 2]}
    assert load("extends: smoke\nsearch: {space: {sampling.guidance_scale: [1, 2]}}").search.space == guidance
    assert load("extends: smoke\nsearch: {space: {sampling: {guidance_scale: [1, 2]}}}").search.space == guidance
    assert load("extends: smoke", "search.space={sampling.guidance_scale: [1, 2]}").search.space == guidance
    assert load("extends: smoke", "search.space.sampling.guidance_scale=[1, 2]").search.space == guidance
    assert load("extends: smoke", "search.space={}").search.space == {}


def test_fixing_a_swept_setting_takes_it_out_of_the_sweep(load):
    settings = load("extends: smoke\nsampling: {guidance_scale: 3}", "diffusion.min_snr_gamma=off")
    assert set(settings.search.space) == FIVE - {"sampling.guidance_scale", "diffusion.min_snr_gamma"}
    assert (settings.sampling.guidance_scale, settings.diffusion.min_snr_gamma, settings.name) == (3, None, "mine")


def test_paths_follow_the_file_and_those_set_follow_the_current_folder(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "my-vae").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    settings = load("data: {path: images}\ndiffusion: {vae: my-vae}", "regressor.weights=./net")
    assert (settings.data.path, settings.diffusion.vae) == (str(tmp_path / "images"), str(tmp_path / "my-vae"))
    assert settings.regressor.weights == str(tmp_path / "elsewhere/net")
    assert settings.diffusion.pretrained == "CompVis/stable-diffusion-v1-4"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_type_them(load, encoding):
    text = (
        "extends: smoke\r\nname: 2024\r\ncsgan:\r\nregressor:\r\n  learning_rate: 1e-5\r\naugmentation.epsilon: 1/3\r\n"
    )
    settings = load(text, "data.path=images", r"data.patient_pattern=^(\d+)[LR]", encoding=encoding)
    assert (settings.name, settings.regressor.learning_rate, settings.augmentation.epsilon) == ("2024", 1e-5, 1 / 3)
    assert (settings.csgan.steps, settings.data.patient_pattern) == (4, r"^(\d+)[LR]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("regresor: {steps: 3}", "unknown key 'regresor'. Did you mean 'regressor'"),
        ("sampling: {guidance: 3}", "sampling: unknown key 'guidance'. Did you mean 'guidance_scale'"),
        (
            "diffusion: {synthetic_ratio: 1.5}",
            "diffusion.synthetic_ratio: 1.5 is not allowed. It should be less than 1",
        ),
        ("diffusion: {min_snr_gamma: 0}", "min_snr_gamma: 0 is not allowed"),
        ("regressor: {learning_rate: .nan}", "finite"),
        ("regressor: {steps: true}", "no switch"),
        ("regressor: 5", "regressor"),
        ("augmentation: {epsilon: 0.3}", "0.3 does not divide a grade evenly"),
        ("seed: 1\nseed: 2", "line 3 is not valid YAML: found duplicate key"),
        ("regressor.steps: 1\nregressor: {steps: 2}", "regressor.steps is set twice"),
        ("objective: kappa", "unknown metric 'kappa'"),
        ("search: {space: {seed: [1, 2]}}", "seed cannot vary"),
        ("search: {space: {data.image_size: [16, 32]}}", "cannot vary"),
        ("search: {space: {sampling.guidance: [1]}}", "Did you mean 'sampling.guidance_scale'"),
        ("search: {space: {sampling.steps: 3}}", "neither choices"),
        ("search: {space: {sampling.steps: {low: 3, high: 2}}}", "must be below high"),
        ("search: {space: {regressor.listnet_weight: {low: 0, high: 2, log: true}}}", "low above 0"),
        ("search: {space: {augmentation.epsilon: {low: 0.25, high: 1}}}", "takes only values 1/n"),
        ("search: {sampler: grid}", "a grid needs choices or a step"),
        ("splits: {test: rotate}", "Set search.sampler to grid or random"),
        ("splits: {test: 15}", "not a share"),
        ("data: {patient_pattern: '('}", "not a regular expression"),
        ("evaluation: {judges: [{step: 3}]}", "Did you mean 'steps'"),
        ("x: &a [*a, *a]", "aliases"),
    ],
)
def test_a_fault_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(f"extends: smoke\n{text}")


def test_merge_keys_that_multiply_are_refused_before_they_are_expanded(load):
    levels = [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(1, 7)]
    with pytest.raises(InputError, match="merge keys"):
        load("\n".join(["a0: &a0 {x: 1}", *levels]))


def test_ordinary_anchors_and_merge_keys_are_read(load):
    settings = load("extends: smoke\ncsgan: &short {steps: 7, batch_size: &n 4}\nregressor: {<<: *short, steps: *n}")
    assert (settings.csgan.steps, settings.regressor.steps, settings.regressor.batch_size) == (7, 4, 4)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("augmentation: {source: none, use: labelled}", "augmentation.use"),
        ("augmentation: {source: none}\ndiffusion: {synthetic_folder: made}", "diffusion.synthetic_folder"),
        ("diffusion: {synthetic_ratio: 0, synthetic_folder: made}", "diffusion.synthetic_folder"),
        ("augmentation: {source: csgan}\nsampling: {guidance_scale: 3}", "sampling.guidance_scale"),
        ("augmentation: {use: labelled, epsilon: 0.25}", "augmentation.epsilon"),
        ("objective: spearman\nregressor: {listnet_weight: 3}", "regressor.listnet_weight"),
        ("diffusion: {pretrained: some/model, prediction: epsilon}", "diffusion.prediction"),
        ("diffusion: {vae: some/vae, patch: 2}", "diffusion.patch"),
        ("augmentation: {source: real}\nevaluation: {metrics: [umap]}", "evaluation.metrics"),
        ("data: {exclude: list.txt}", "data.exclude"),
        ("data: {path: ., phantom_patients: 9}", "data.phantom_patients"),
        ("data: {path: ., columns: {grade: Mayo}}", "data.columns.grade"),
        ("splits: {lists: ., seed: 3}", "splits.seed"),
        ("arms: {a: {set: {augmentation.source: none, augmentation.use: labelled}}}", "arms: a: augmentation.use"),
    ],
)
def test_a_setting_that_nothing_would_act_on_is_refused(load, text, name):
    with pytest.raises(InputError, match=f"^{name} would have no effect"):
        load(f"extends: smoke\nsearch: {{space: {{}}}}\n{text}")


def test_a_setting_may_serve_an_arm_or_be_turned_off_by_a_later_layer(load):
    guided = "extends: smoke\nsearch: {space: {}}\nsampling: {guidance_scale: 3}\n"
    assert load(guided, "augmentation.source=none").sampling.guidance_scale == 3
    assert load(guided + "augmentation: {source: csgan}\narms: {a: {set: {augmentation.source: diffusion}}}").arms


def test_a_preset_without_data_asks_for_some():
    with pytest.raises(InputError, match=r"--set data\.path="):
        load_settings("cpu")


def test_a_file_cannot_extend_itself(load):
    with pytest.raises(InputError, match="extends itself"):
        load("extends: mine.yaml")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab1./ ", max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["low", "high", "set", "x", "when", "choices", "csgan", "path"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize(
    "name",
    [
        "search",
        "search.space",
        "search.space.csgan.steps",
        "arms",
        "data.crop",
        "data.path",
        "splits.test",
        "data.columns",
        "resources.stages",
        "resources.workers",
        "splits.lists",
    ],
)
@given(value=VALUES)
def test_any_value_is_taken_or_refused_with_a_message(name, value):
    try:
        assert load_settings("smoke", {name: value}).name == "smoke"
    except InputError as error:
        assert name.partition(".")[0] in str(error)


def test_ranges_step_without_float_error():
    assert values("diffusion.synthetic_ratio", Range(low=0, high=0.4, step=0.1)) == [0, 0.1, 0.2, 0.3, 0.4]
    assert values("sampling.steps", Range(low=2, high=4)) == [2, 3, 4]
    logarithmic = {"regressor.listnet_weight": Range(low=0.01, high=100, log=True)}
    assert [point["regressor.listnet_weight"] for point in grid(logarithmic)] == [0.01, 1, 100]


def test_a_quoted_share_is_a_number_and_a_preset_in_capitals_is_suggested():
    assert load_settings("demo", ["splits.test='0.2'"]).splits.test == 0.2
    with pytest.raises(InputError, match="Did you mean 'cpu'"):
        load_settings("CPU")
