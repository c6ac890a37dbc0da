"""A run's settings: the user's override the recipe's, or those that the run has saved."""

from scalegcl.base.errors import InputError
from scalegcl.base.settings import InputSettings, Settings
from scalegcl.config import recipes
from scalegcl.config.schema import depth_of, inputs_of, options_of, section_of, validate
from scalegcl.config.tree import Tree, flatten, merge
from scalegcl.evaluation import holdout
from scalegcl.graph.store import Graph, Shape
from scalegcl.methods.registry import is_own, method_class
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import RUN
from scalegcl.storage.run_files import MANIFEST

FEW_LABELS = 1000
HOLD = 100.0
FINE_TUNING_RATE = 2e-3
# Changing any other setting changes the weights that a step gives.
NOT_TRAINING = "embed.", "evaluate.", "checkpoint.", "resources.", "train.epochs", "train.max_steps", "train.least_gain"


def _inherited(overrides: Tree) -> Tree:
    """The settings that a run takes from the one whose weights it starts from: its encoder and its layout."""
    source = overrides.get("train", {}).get("init_from")
    if not source:
        return {}
    from scalegcl.vectors.model import Model

    model = Model.of_run(source)
    inherited = model.encoder.settings
    asked = validate(merge({"encoder": inherited.model_dump()}, {"encoder": overrides.get("encoder", {})})).encoder
    key = next((key for key, value in asked if value != getattr(inherited, key)), None)
    if key:
        raise InputError(
            f"encoder.{key} is {getattr(inherited, key)} in {source}, whose weights this run starts from. Leave it out."
        )
    refresh: Tree = {"encoder": inherited.model_dump(), "train": {"align": True, "hold": HOLD}}
    saved = (RUN.read(Location(source) / MANIFEST) or {}).get("settings")
    method = overrides.get("method", Settings().method)
    if not saved or method not in (saved["method"], "supervised"):
        return refresh
    layout = resume(saved, {}).model_dump(include={"output", "embed"})
    del layout["embed"]["precision"]
    if method != saved["method"]:
        if not model.uses_encoder:
            raise InputError(
                f"The vectors of {source} use no encoder, so none can be fine-tuned. Use scalegcl predict."
            )
        return layout | {"encoder": inherited.model_dump(), "train": {"learning_rate": FINE_TUNING_RATE}}
    if not model.uses_encoder:  # Its vectors do without the encoder, so these must too.
        refresh["train"]["epochs"] = 0
    return layout | refresh


def _for_scoring(asked: Tree, method: str, graph: Graph | None) -> Tree:
    trains_on_labels = "evaluate.split" in method_class(method).trains_on  # Other folds would test it on those.
    folds = {"evaluate.cross_validate_below": 0 if trains_on_labels else FEW_LABELS}
    return folds | holdout.default_settings(asked, graph)


def _recipe_name(asked: Tree, shape: Shape) -> str:
    return recipes.chosen(asked.get("recipe", "auto"), asked.get("method", Settings().method), shape)


def inputs_for(overrides: Tree, shape: Shape) -> InputSettings:
    """A new run's `inputs` settings. They come first, since the others depend on the columns that they give."""
    is_default = _recipe_name(overrides, shape) == recipes.DEFAULT
    return inputs_of(merge(recipes.default.inputs(overrides) if is_default else {}, overrides))


def resolve(overrides: Tree, shape: Shape, graph: Graph | None = None, lightest: bool = False) -> Settings:
    """The settings of a new run. Without the graph, they have all that its content may add, or none if `lightest`."""
    asked = merge(_inherited(overrides), overrides)
    if asked.get("sampler", {}).get("backend") == "pyg":
        asked = merge({"sampler.full_batch": False}, asked)  # Asking for a sampler is asking to sample.
    depth = depth_of(asked)
    if depth > 1:
        asked = merge({"encoder.layers": depth}, asked)
    method = asked.get("method", Settings().method)
    name = _recipe_name(asked, shape)
    if method == "spectral" and name != recipes.DEFAULT:
        raise InputError("--method spectral has only the default recipe. Leave recipe out.")
    recipe = merge(_for_scoring(asked, method, graph), *recipes.tables(name, method, shape))
    recipe[section_of(method)] = recipe.pop("options", {})
    recipe["inputs"] = inputs_for(overrides, shape).model_dump()
    settings = validate(merge(recipe, asked))
    if name == recipes.DEFAULT and not lightest:
        recipe = merge(recipe, recipes.default.following(settings, shape, graph))
        recipe = merge(recipe, recipes.default.encoder_outputs(validate(merge(recipe, asked)), shape))
        settings = validate(merge(recipe, asked))
    output = dict(settings.output)
    if settings.is_untrained and not lightest and not (output["parts"] and output["spectral"]):
        raise InputError("--method spectral needs output.parts and output.spectral. Leave them out.")
    if settings.train.holdout == "auto":
        settings = validate(merge(settings.model_dump(), {"train.holdout": holdout.automatic_share(settings, shape)}))
    options = method_class(method).resolve(options_of(settings), settings, shape)
    return settings.model_copy(
        update={section_of(method): options.model_dump(mode="json") if is_own(method) else options}
    )


def training_differences(saved: Tree, overrides: Tree) -> list[str]:
    """What `overrides` would change about the training that `saved` describes."""
    if overrides.get("method", saved["method"]) != saved["method"]:
        return [f"method is {saved['method']}, not {overrides['method']}"]
    before, after = (dict(flatten(each.model_dump())) for each in (resume(saved, {}), resume(saved, overrides)))
    training = [
        key for key in before if not key.startswith(NOT_TRAINING) or key in method_class(saved["method"]).trains_on
    ]
    changed = [key for key in training if before[key] != after[key]]
    return [f"{key} is {before[key]}, not {after[key]}" for key in changed]


def resume(saved: Tree, overrides: Tree) -> Settings:
    """The settings of a run that goes on. Resources belong to a machine, so they are not inherited."""
    settled = f"{saved['method']}.", "train.holdout", "inputs.spectral"  # where "auto" became a number at the start
    overrides = merge(
        {key: value for key, value in flatten(overrides) if value != "auto" or not key.startswith(settled)}
    )
    inherited = {section: value for section, value in saved.items() if section != "resources"}
    # Asking for epochs or steps asks for all of them.
    asked = overrides.get("train", {})
    uncapped = {}
    if "epochs" in asked:
        uncapped = {"train.max_steps": 0}
    exact = {}
    if asked.keys() & {"epochs", "max_steps"}:
        exact = {"train.least_gain": 0}
    return validate(merge(inherited, uncapped, exact, overrides))
