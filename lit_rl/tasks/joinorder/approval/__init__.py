"""Racing candidate plans for each template, and approving the winners for the store."""
