"""scikit-learn's metadata routing, from an estimator's ``fit`` to its splitter."""

from inspect import signature
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing


class RoutesToSplitter:
    """Hands the extra keywords of ``fit``, such as ``groups``, to ``cv.split``, as ``LassoCV``."""

    cv: Any

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what this estimator and its splitter ask for."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if hasattr(self.cv, "split"):
            mapping = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=self.cv, method_mapping=mapping)
        return router

    def _split_keywords(self, keywords: dict[str, Any]) -> dict[str, Any]:
        keywords = {name: value for name, value in keywords.items() if value is not None}
        # The splitter may never be called, so it cannot be left to refuse a misspelt name.
        known = signature(self.cv.split).parameters if hasattr(self.cv, "split") else {}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
        routed = bool(known) and get_config()["enable_metadata_routing"]
        unknown = [name for name in keywords if name not in known]
        if unknown and not (takes_any or routed):
            raise TypeError(
                f"fit got {', '.join(unknown)}, which neither the estimator nor its cv accepts. "
                "Check the spelling. To pass groups of rows, use a splitter such as "
                "cv=GroupKFold(). To group columns, pass groups to the estimator's constructor."
            )
        if keywords and routed:
            return process_routing(self, "fit", **keywords).splitter.split
        return keywords
