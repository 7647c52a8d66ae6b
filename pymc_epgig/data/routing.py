"""scikit-learn's metadata routing, from an estimator's ``fit`` to its splitter."""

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
        if keywords and not hasattr(self.cv, "split"):
            raise TypeError(
                f"fit got {', '.join(keywords)}, which it could only pass to a splitter such as "
                "cv=GroupKFold(). Groups of columns are an argument of the estimator."
            )
        if keywords and get_config()["enable_metadata_routing"]:
            return process_routing(self, "fit", **keywords).splitter.split
        return keywords
