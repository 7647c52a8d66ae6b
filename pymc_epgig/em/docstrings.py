"""The parameters and attributes that the estimators' docstrings share."""

#: The estimators' common documentation, with gaps for the family, the concavities and two shapes.
SECTIONS = """
    Parameters
    ----------
    prior : ShrinkagePrior, optional
        Any prior with q ≤ 2. Only its shape counts: strength and concavity set its scales. The
        default is the log penalty, under which a group enters or leaves as a whole, or ridge if
        that predicts clearly better.
%s    strength : {"cv", "1se", "ebic"}, float or sequence of float
        The penalty's slope at zero, on standardised columns. A name or a sequence is searched.
        ``"1se"`` takes the greatest whose cross-validated score is within one standard error of
        the best, for a sparser fit. :doc:`/docs/methods/em` describes the search.

        To repeat a tuned fit, pass its ``strength_`` and ``concavity_``, list its ``contrasts_`` in
        ``unpenalized`` and, if it was ridge, pass ``prior=priors.normal()``.
    concavity : {"cv", "ebic"}, float or sequence of float
        How fast that slope falls; 0 is the lasso. A name searches
        %s.
        Under ``"cv"`` the default prior keeps to the lasso unless a concave fit is clearly better.
        If either argument is ``"ebic"``, the extended BIC judges the whole search.
    force_sparse : bool
        Whether to leave ridge out of the search, so that ``coef_`` has exact zeros. It is left out
        anyway once ``prior``, ``strength`` or ``concavity`` is given.
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels.
    unpenalized : sequence, optional
        Names, positions or a mask of the columns that get no shrinkage. If some are exactly
        redundant, the predictions are unique but their coefficients are not.
    smooth : sequence or mapping, optional
        Names, positions or a mask of the numeric columns whose effect may bend. Each gets a curve
        beside its line, as the group ``column[curve]``, which is shrunk even if the line is not.
        A mapping such as ``{"time": 40}`` gives numbers of knots, which are otherwise 10.
    interactions : sequence of pairs, optional
        Such as ``[("arm", "age")]``. The products of each pair's centred columns form the group
        ``arm:age``, which is shrunk unless ``unpenalized`` names the pair and both its columns.
    blocks : mapping, optional
        The columns of each block, by its name. Each block learns how its strength compares with
        the common one, afresh in every fold. Shrunk columns that are in none form the block
        ``"other"``. All blocks have the same prior and concavity.
    random : sequence or mapping, optional
        Names or positions of columns that label groups of rows; a tuple of them makes one label.
        Each level gets a normal intercept, and a new level is predicted with 0. A mapping such as
        ``{"subject": ["day"]}`` adds a slope for each level, and learns the correlations. The
        fitted estimator holds the levels' labels, in ``random_effects_``, until ``drop_labels()``.
    missing : {"error", "fill"}
        ``"fill"`` predicts each missing number from the rest of its row, and adds the indicator
        ``column[missing]`` to its group. A missing category is a level. Folds are filled afresh.
    cv : int, splitter or iterable of (train, test) pairs
        A number gives shuffled folds, stratified for classes and events, which do not depend on
        the order of the rows. They keep whole the levels of the coarsest grouping in ``random``
        that has at least 10. Those of a Dask table are shuffled within each partition. With a
        splitter such as ``GroupKFold``, call ``fit(X, y, groups=subjects)``, or let scikit-learn's
        metadata routing pass the groups on.
    n_jobs : int, optional
        Folds to fit at once, through joblib: in threads, unless another backend is configured.
        It does not affect the result.
    fit_intercept, standardize : bool
    tol : float
        Fits on the path end with gradients within ``tol`` times the strength. The chosen one is
        then refined to 1e-10.
    max_iter : int
        The most passes over the non-zero coefficients in one fit.
    random_state : int, SeedSequence, Generator, RandomState or None
        Shuffles the folds. The default makes a fit repeatable.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.

    Attributes
    ----------
    coef_ : ndarray of shape %s
        In the user's units, with one entry for each of ``feature_names_``.
    intercept_ : %s
    penalty_ : {"ridge", "lasso", "concave", "prior"}
        The kind of fit that was chosen, or ``"prior"`` if you named one.
    sparse_coef_ : ndarray
        The coefficients of the best sparse fit. They are ``coef_`` unless ridge was chosen.
    strength_, concavity_ : float
        The values chosen.
    block_strengths_ : dict
        The strength in each block, by its name. It is ``strength_`` where they do not differ.
    random_sd_, random_corr_ : dict
        The sd of each grouping's intercepts and of its slopes, such as ``day|subject``, and the
        correlation of each pair of them, by REML with Laplace's approximation.
    random_effects_ : dict
        Each level's effects, by labels such as ``subject[308]`` and ``day|subject[308]``: if
        multinomial, one for each class.
    residual_sd_ : float or None
        The REML scale of Gaussian or Student's noise, in a fit with ``random``.
    fold_grouping_ : str or None
        The grouping whose levels the shuffled folds kept whole, if there was one.
    contrasts_ : ndarray of str
        The nearly collinear features that a search for the strength left unpenalized, because
        the data decisively need their difference. Usually there are none.
    feature_importances_ : ndarray of shape (n_columns,)
        The size of each input column's standardised ``sparse_coef_``, so 0 for one left out.
    shapes_ : dict
        ``"none"``, ``"linear"`` or ``"curved"`` for each ``smooth`` column, from the zeros of
        ``sparse_coef_``.
    path_ : PathResult
        Fits to all the rows at ``concavity_``, over the strengths searched, or down to the one
        given.
    surface_ : Surface or None
        The scores of the search, if there was one: of ridge if that was chosen.
    cv_results_ : dict of ndarray or None
        For each candidate that was cross-validated: ``concavity``, ``strength``,
        ``mean_test_score`` (the negated loss) and the ``standard_error`` of its difference from
        the best.
    parameters_ : dict
        The family's own parameters, if the fit depends on them: Student's ``sigma`` and ``nu``,
        the negative binomial's ``alpha``, or the ``cutpoints`` of ordered classes.
    row_inputs_ : tuple of str
        Which of ``"offset"`` and ``"trials"`` the fit was given. New rows then need their own.
    schema_ : Schema
        The names, levels and groups of the input.
    feature_names_ : ndarray of str
        The columns, with a categorical one expanded to ``column[level]``.
    n_features_in_, feature_names_in_ :
        As in scikit-learn: the input's columns.
    n_iter_ : int
        The passes that the chosen fit took.
"""
