"""Tells whether the lists' rules allow a field to have some type."""

from bpr_stream.errors import RuleError
from bpr_stream.lists.conditions import filters_of
from bpr_stream.model.catalogue import FieldSummary
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings


def objection_to(settings: Settings, name: str, kind: FieldType) -> str | None:
    """The first rule that could not be applied if the field had this type, in words. None if all could."""
    fields = {name: FieldSummary(kind, 1)}
    for rules in settings.lists.rules.values():
        for where in rules.where, *(each.where for each in rules.reserve):
            try:
                filters_of([condition for condition in where if condition.field == name], fields, rules)
            except RuleError as error:
                return str(error)
    return None
