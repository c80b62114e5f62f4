"""The two training recipes: the original method's, and one tuned for rendered scenes and short runs."""

from train.recipes.base import Recipe
from train.recipes.original import OriginalRecipe
from train.recipes.tuned import TunedRecipe

RECIPES: dict[str, type[Recipe]] = {"original": OriginalRecipe, "tuned": TunedRecipe}
