"""Flow and mass cytometry: FCS files and AnnData, compensation and transforms, and clusters named by their markers."""
