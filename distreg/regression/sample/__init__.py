"""The rows as the estimators see them: terms, standard units, passes and Gram matrices."""
