"""Components that several models share: factors, neighbourhoods and item priors."""
