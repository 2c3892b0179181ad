"""The champion of a comparison, as the reference of a dataset whose models are the challengers."""

from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.options import types
from sqlmetrics.options.base import ColumnRole, Constraint
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import Dataset, Reference
from sqlmetrics.preprocessing.label_join import LABEL_JOIN_ERROR, LABELLED_ROWS
from sqlmetrics.preprocessing.pairing import LongTable
from sqlmetrics.templating import NULL, Names, OptionExpression, Shared, When
from sqlmetrics.templating import operators as op

CHAMPION = opt.Option[str | None](
    "champion", types.LABEL, "Model to compare with, or baseline. Default: the first column."
)
MODEL = opt.Option[str | None](
    "model",
    types.COLUMN,
    "In a long table, the column that names each row's model.",
    column_role=ColumnRole.GROUP,
)

_ALL_MODELS = Dataset()
_IS_LONG = MODEL.is_given
# The champion's position among the columns of a wide table.
_NAMED_INDEX = op.coalesce(
    op.find_index(opt.PREDICTED, CHAMPION), op.find_index(opt.SCORE, CHAMPION)
)
_INDEX = Shared(
    op.select(
        _IS_LONG,
        NULL,
        op.select(~CHAMPION.is_given & _ALL_MODELS.has_several_models, 1, _NAMED_INDEX),
    )
)
_IS_LISTED = op.is_not_null(_INDEX)
_IS_NO_BASELINE = op.equals(opt.BASELINE, "none")
_IS_BASELINE = Shared(
    ~_IS_LISTED & (~CHAMPION.is_given | op.equals(CHAMPION, "baseline") & ~_IS_NO_BASELINE)
)


def _get_champion_column(columns: OptionExpression[Names]) -> OptionExpression[str | None]:
    """Return the champion's counterpart of `columns`. In a long table, a join adds it."""
    joined = op.format_text("{} (champion)", op.coalesce(op.get_item(columns, 1), ""))
    return op.select(_IS_LONG, joined, op.coalesce(op.get_item(columns, _INDEX), CHAMPION))


def _read_champion_column(
    name: OptionExpression[str | None], columns: OptionExpression[Names]
) -> SourceColumn:
    name = Shared(name)
    return SourceColumn(
        name, original=op.select(_IS_LONG & ~_IS_BASELINE, op.get_item(columns, 1), name)
    )


def _build_dataset() -> Dataset:
    models = _ALL_MODELS.models
    prediction_name = op.select(_ALL_MODELS.predicts_from_score, NULL, _get_champion_column(models))
    prediction = _read_champion_column(
        op.select(_IS_BASELINE, opt.BASELINE_COLUMN, prediction_name), models
    )
    score = _read_champion_column(
        op.select(~_IS_BASELINE & opt.SCORE.is_given, _get_champion_column(opt.SCORE), NULL),
        opt.SCORE,
    )
    required_columns = {
        replace(CHAMPION, column_role=role): op.select(
            _IS_LONG | _IS_BASELINE, NULL, op.to_list(column.name)
        )
        for role, column in ((ColumnRole.TARGET, prediction), (ColumnRole.NUMBER, score))
    }
    reference = Reference(
        op.select(_IS_BASELINE, opt.BASELINE, NULL),
        prediction,
        score,
        required_columns={**Reference().required_columns, **required_columns},
    )
    table = LongTable(MODEL, CHAMPION, ~_IS_BASELINE, [prediction, score])
    return Dataset(
        When(_IS_LONG, table.rows, LABELLED_ROWS),
        [LABEL_JOIN_ERROR, When(_IS_LONG, table.errors)],
        predicted=Shared(op.remove_item(opt.PREDICTED, _INDEX)),
        scores=Shared(op.remove_item(opt.SCORE, _INDEX)),
        model_column=MODEL,
        reference=reference,
    )


DATASET = _build_dataset()
CHAMPION_NAME = op.select(
    _IS_BASELINE,
    "baseline",
    op.select(_IS_LONG, CHAMPION, _get_champion_column(_ALL_MODELS.models)),
)
CONSTRAINTS = [
    Constraint(
        _IS_LONG & ~CHAMPION.is_given,
        f"{MODEL} requires {CHAMPION}: one of the models, or baseline.",
    ),
    Constraint(
        _IS_LONG & ~_IS_BASELINE & ~opt.KEY.is_given,
        f"Name the columns that pair a model's rows with the champion's in {opt.KEY}.",
    ),
    Constraint(
        _IS_LONG & (_ALL_MODELS.has_several_models | op.exceeds(op.count_items(opt.SCORE), 1)),
        f"With {MODEL}, each row has one prediction. Name one column in {opt.PREDICTED} or {opt.SCORE}.",
    ),
    Constraint(
        _IS_LISTED & ~_ALL_MODELS.has_several_models,
        f"The {CHAMPION} is the only model. Name another column to compare with it.",
    ),
    Constraint(
        ~_IS_LONG & ~_IS_BASELINE & ~_IS_LISTED & opt.PREDICTED.is_given & opt.SCORE.is_given,
        f"Name the champion's columns in both {opt.PREDICTED} and {opt.SCORE}.",
    ),
    Constraint(
        ~_IS_BASELINE
        & (
            opt.BASELINE.is_given & ~_IS_NO_BASELINE
            | opt.BASELINE_FROM.is_given
            | opt.BASELINE_COLUMN.is_given
        ),
        f"To compare with a baseline, set {CHAMPION} to baseline.",
    ),
    Constraint(
        _IS_BASELINE & _IS_NO_BASELINE,
        f"There is nothing to compare with. Name another model, or omit {opt.BASELINE}.",
    ),
]
