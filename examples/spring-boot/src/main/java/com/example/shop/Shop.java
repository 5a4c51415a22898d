package com.example.shop;

import java.math.BigDecimal;
import java.time.LocalDateTime;

public record Shop(
        Long id, String name, Long typeId, String openHours, BigDecimal avgPrice, boolean open,
        LocalDateTime createdAt) {
}
