"""Tells whether the lists' rules allow a field to have some type."""

from bpr_stream.config.rules import Rules
from bpr_stream.errors import RuleError
from bpr_stream.lists.conditions import check_rules
from bpr_stream.model.catalogue import FieldSummary
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings


def objection_to(settings: Settings, name: str, kind: FieldType) -> str | None:
    """The first rule that could not be applied if the field had this type, in words. None if all could."""
    fields = {name: FieldSummary(kind, 1)}
    for rules in settings.lists.rules.values():
        where = tuple(each for each in rules.conditions if each.field == name)
        within = tuple(each for each in rules.within if each[0] == name)
        try:
            check_rules(Rules(rules.name, where=where, within=within), fields)
        except RuleError as error:
            return str(error)
    return None
